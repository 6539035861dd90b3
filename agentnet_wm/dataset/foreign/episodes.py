"""Files that have an episode in each row. They are read as if each of its screens had a row of its own."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import SIDES
from agentnet_wm.dataset.foreign.mapping import BULKY, NEIGHBOURS, GivenMapping, holds_screens
from agentnet_wm.formats.walks import PLATFORM

ROW, ITEM, COUNT = "episode's row", "place in its episode", "screens in its episode"

_ANDROID_CONTROL = {"instruction": "goal", "action_nl": "step_instructions"}
_CUA_LITE = {
    "trajectory_id": pa.string(), "instruction": pa.string(), "action": pa.string(), "action_nl": pa.string(),
    "source": pa.string(), PLATFORM: pa.string(),
}  # fmt: skip
_PLATFORMS = {"ubuntu": "linux"}

_Row = dict[str, Any]
CountScreens = Callable[[list[int]], list[int]]
"""From each row's number of actions, to its number of screens."""


@dataclass(frozen=True)
class Episodes:
    schema: pa.Schema
    """Of a row for each screen."""
    mapping: GivenMapping
    screens: str
    lists: frozenset[str]
    """The columns that have a value for each screen or each action."""
    is_chat: bool = False
    has_side: bool = True
    """Whether the user said which side of an action its screen is."""

    @classmethod
    def of(cls, schema: pa.Schema, given: GivenMapping) -> "Episodes | None":
        lists = {field.name: field.type.value_type for field in schema if hasattr(field.type, "value_type")}
        lists = {name: kind for name, kind in lists.items() if not pa.types.is_dictionary(schema.field(name).type)}
        if "images" in lists and {"messages", "metadata"} <= set(schema.names) and "action" not in given:
            made = pa.schema([("images", lists["images"]), ("step", pa.int64()), *_CUA_LITE.items()])
            mapping = {"before": "images", "after": "next", "points": "0-1000", **given}
            return cls(made, mapping, "images", frozenset(["images"]), is_chat=True)
        named = [name for side in SIDES if (name := given.get(side)) in lists]
        screens = named or [name for name, kind in lists.items() if holds_screens(name, kind)]
        actions = given.get("action") or next((name for name in ("actions", "action") if name in lists), None)
        if actions not in lists or not screens or (screens[1:] and not named):
            return None
        mapping = {"action": actions, "step": "step", **({} if named else {"before": screens[0], "after": "next"})}
        is_android_control = {"episode_id", *_ANDROID_CONTROL.values()} <= set(schema.names)
        if is_android_control:
            trees = {"before_a11y_xml": None} if "accessibility_trees" in lists else {}
            mapping |= _ANDROID_CONTROL | trees
        both: dict[str, str | None] = {**mapping, **given}
        each = frozenset(name for ours, name in both.items() if name and name in lists and ours in _OF_A_STEP)
        fields = [field.with_type(lists[field.name]) if field.name in each else field for field in schema]
        fields = [field for field in fields if field.name != "step"] + [pa.field("step", pa.int64())]
        if not {"episode_id", "trajectory_id", "walk_id", "task_id"} & {*schema.names, *given} and "id" in schema.names:
            both["trajectory_id"] = "id"
        fields += [pa.field(PLATFORM, pa.string())] * (is_android_control and PLATFORM not in schema.names)
        return cls(pa.schema(fields), both, str(screens[0]), each, has_side=bool(named))

    def steps(self, rows: list[_Row], count_screens: CountScreens, where: str) -> list[_Row]:
        """`rows` lack their screens. Each result says which `ROW` and `ITEM` its own screen is."""
        if self.is_chat:
            return [step | {ROW: number} for number, row in enumerate(rows) for step in _of_a_chat(row, where, number)]
        action, found = str(self.mapping["action"]), []
        counts = [len(row[action] or ()) for row in rows]
        for number, (row, actions, screens) in enumerate(zip(rows, counts, count_screens(counts), strict=True)):
            if screens - actions not in ((0, 1) if self.has_side or not screens else (1,)):
                advice = f'If each is the screen before its action, pass mapping={{"before": "{self.screens}", '
                advice += '"after": "next"}. If it is the screen after, map after to it, and before to "previous".'
                cause = f"{where} row {number} has {actions} actions and {screens} screens."
                raise Error(
                    f"{cause} {advice}" if screens == actions else f"{cause} Expected one more screen, or as many."
                )
            # Where a screen is the one after its action, a first screen has none.
            first = screens - actions if self.mapping.get("before") == NEIGHBOURS["before"] else 0
            for item in range(screens):
                own = {name: dict(enumerate(row[name] or (), first)).get(item) for name in self.lists & row.keys()}
                found.append(
                    {PLATFORM: "android"} | row | own | {"step": item, ROW: number, ITEM: item, COUNT: screens}
                )
        return found


_OF_A_STEP = (*BULKY, "action", "action_nl", "action_target")


def _of_a_chat(row: _Row, where: str, number: int) -> Iterator[_Row]:
    """CUA-Lite's. An action's outcome is the screen of the very next message."""
    try:
        about, messages = (_loaded(row[name]) for name in ("metadata", "messages"))
        others, dims = _loaded(about.get("others")) or {}, about.get("dims") or [about.get("platform")]
        name, system = others.get("id") or f"{where.rpartition(' ')[2]}-{number}", others.get("os") or dims[0]
        walk = {"trajectory_id": name, "source": others.get("source"), PLATFORM: _PLATFORMS.get(system, system)}
        walk["instruction"] = next((_said(each, "text") for each in messages if each["role"] == "user"), None)
        step, screen = 0, None
        for message in messages:
            if calls := message.get("tool_calls") if message["role"] == "assistant" else None:
                actions = [action for call in calls for action in _actions(call.get("function") or call)]
                if screen is not None:
                    said = {
                        "action": json.dumps(actions, ensure_ascii=False),
                        "action_nl": _said(message, "action_description"),
                    }
                    yield walk | said | {"step": step, ITEM: screen}
                step, screen = step + 1, None
            elif shown := [part["index"] for part in _loaded(message.get("content")) or () if part["type"] == "image"]:
                screen = shown[-1]
        if screen is not None:
            yield walk | {"step": step, ITEM: screen}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"{where} row {number} is not in CUA-Lite's schema ({error!r}).") from None


def _actions(function: Mapping[str, Any]) -> list[_Row]:
    arguments = _loaded(function.get("arguments")) or {}
    several = arguments.get("actions") or [{"action": function["name"], **arguments}]
    return [{key: value for key, value in each.items() if value is not None} for each in several]


def _said(message: Mapping[str, Any], kind: str) -> str | None:
    return "\n".join(part["text"] for part in _loaded(message.get("content")) or () if part["type"] == kind) or None


def _loaded(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value
