"""A row's values as other people's datasets spell them, turned into the fields that a batch would give."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar
from uuid import UUID

from pydantic import BaseModel, ValidationError

from agentnet_wm.actions.scales import with_stated_scale
from agentnet_wm.core.errors import Error, Problem
from agentnet_wm.dataset.foreign.mapping import OF_A_ROW, ColumnMap
from agentnet_wm.formats.fields import Bounds, GivenTarget, RowFields
from agentnet_wm.formats.files import Json, plain_key, validated
from agentnet_wm.formats.sequences import marker_in
from agentnet_wm.formats.walk_folders import unknown_fields
from agentnet_wm.formats.walks import Origin

_Model = TypeVar("_Model", bound=BaseModel)

ONLY_A_SCREEN = "final_state"
"""In place of the action of a row that has a first or a last screen."""

_VERDICTS = {"fail": "failure", "failed": "failure", "partial_success": "partial", "succeeded": "success"}
_PARENT = re.compile(r"(.*/)step_(\d{1,9})")


def plain(ours: str, value: Any) -> Any:
    """pandas writes a missing number as NaN, and whole numbers beside it as floats."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # which the field's check reports
            value = _id_in(value) if ours.endswith(("_id", "_key")) else value.decode()
    elif isinstance(value, UUID):
        value = str(value)
    if isinstance(value, float):
        return int(value) if value.is_integer() and ours != "score" else None if math.isnan(value) else value
    if not isinstance(value, str):
        return str(value) if ours == "collected_at" and value is not None else value
    if ours == "judged_outcome":
        return _VERDICTS.get(plain_key(value), value)
    return value if value.strip() else None


def row_fields(row: Mapping[str, Any], columns: ColumnMap, where: str) -> tuple[RowFields, Json]:
    """With what goes to `extra`."""
    theirs = columns.theirs
    given = {ours: plain(ours, row[theirs[ours]]) for ours in OF_A_ROW if ours in theirs}
    given |= {ours: None for ours in ("branch_index", "parent_step") if given.get(ours) == -1}
    extra = {name: _storable(row[name]) for name in columns.unknown}
    if "transition_role" not in theirs:
        is_branch = given.get("branch_index") is not None or given.get("candidate_origin") is not None
        given["transition_role"] = "branch" if is_branch else "main"
    if str(given["transition_role"] or "main").strip().lower() == "main":
        extra["candidate_origin"] = given.pop("candidate_origin", None) or extra.get("candidate_origin")
        given["branch_index"] = None
    parent = _PARENT.fullmatch(str(_storable(row.get(theirs.get("parent_transition_id", "")))))
    own = _PARENT.match(str(extra.get("transition_id")))
    if parent and (not own or own[1] == parent[1]):  # and so is no step of another walk
        given.setdefault("parent_step", int(parent[2]))
    elif "parent_transition_id" in theirs:
        extra["parent_transition_id"] = _storable(row[theirs["parent_transition_id"]])
    if "action_target" in theirs:
        given["action_target"], extra["action_target"] = _target(_storable(row[theirs["action_target"]]))
    action = row[theirs["action"]]
    if isinstance(action, dict | list):
        action = json.dumps(_without_nulls(_storable(action)), ensure_ascii=False)
    if columns.borrowed and (action is None or marker_in(action)):
        action = ONLY_A_SCREEN
    elif columns.points and isinstance(action, str):
        action = with_stated_scale(action, columns.points)
    fields = valid(RowFields, given | {"action.executed": action}, where)
    return fields, unknown_fields({name: value for name, value in extra.items() if value is not None})


def valid(model: type[_Model], values: Mapping[str, object], where: str) -> _Model:
    problems: list[Problem] = []
    if (fields := validated(model, values, Origin(where), problems)) is None:
        name = re.split(r"[ .]", problems[0].message)[0]
        raise Error(f"{problems[0]} {means_something_else(name)}")
    return fields


def means_something_else(ours: str) -> str:
    if ours in ("step", "action"):
        return f'If another column has it, pass mapping={{"{ours}": "COLUMN"}}, or --map {ours}=COLUMN.'
    return f'To keep that column in `extra` instead, pass mapping={{"{ours}": None}}, or --map {ours}=.'


def _without_nulls(action: Any) -> Any:
    """A struct has the fields of every kind of action."""
    if isinstance(action, list):
        return list(map(_without_nulls, action))
    return {k: _without_nulls(v) for k, v in action.items() if v is not None} if isinstance(action, dict) else action


def _id_in(data: bytes) -> str:
    """Its text, or the hexadecimal digits of one that is a hash or a UUID."""
    text = data.decode(errors="surrogateescape")
    return text if text.isprintable() else data.hex()


def _storable(value: Any) -> Any:
    if isinstance(value, bytes):
        return _id_in(value)
    if isinstance(value, dict):
        return {str(key): _storable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _target(given: Any) -> tuple[GivenTarget | None, object]:
    """As much as can be told for certain; and the value as it was, if it says anything more."""
    value = given
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(given or "null")
    if not isinstance(value, dict):
        return None, value and given
    said = {key: inner for key, inner in value.items() if inner is not None}
    with suppress(ValidationError):
        return GivenTarget.model_validate(said) if said else None, None
    texts = {"role": said.get("role", said.get("tag")), "name": said.get("name")}
    known = {key: text for key, text in texts.items() if isinstance(text, str)} | {"bounds": _bounds(said)}
    return GivenTarget.model_validate(known) if any(known.values()) else None, given


def _bounds(target: Mapping[str, Any]) -> Bounds | None:
    """Four bare numbers under another name, such as `bbox`, could be a size or a second corner."""
    parts = [target.get("position"), target.get("size")]
    named = {key: value for part in (*parts, target) if isinstance(part, dict) for key, value in part.items()}
    spelled_out = [named.get(name, named.get(name[0])) for name in Bounds.model_fields]
    corner_and_size = re.findall(r"-?\d+(?:\.\d+)?", str([part for part in parts if not isinstance(part, dict)]))
    for numbers in (target.get("bounds"), spelled_out, corner_and_size):
        with suppress(ValidationError):
            return Bounds.model_validate(numbers)
    return None
