"""AndroidControl: a record for each episode, with one more screen than actions."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from agentnet_wm.core.errors import BatchError
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.public.episodes import Episode, Step, by_a_person, official_splits
from agentnet_wm.formats.public.records import Example, examples_in, fields_of, last, numbers_in, record_files

# The fields of android_env's AndroidAccessibilityNodeInfo, under uiautomator's names.
_TEXTS = {3: "class", 4: "content-desc", 5: "hint", 6: "package", 7: "text", 10: "resource-id"}
_FLAGS = {
    12: "checkable", 13: "checked", 14: "clickable", 16: "enabled", 17: "focusable", 18: "focused",
    19: "long-clickable", 20: "password", 21: "scrollable", 22: "selected",
}  # fmt: skip
_ID, _BOUNDS, _VISIBLE, _CHILDREN = 1, 2, 23, 25
_LAYER, _TITLE, _TREE = 4, 5, 11  # of a window


def episodes(root: Path, options: BatchOptions) -> Iterator[Episode]:
    split_of = official_splits(root, ["splits.json"], options)
    for origin, example in (each for path in record_files(root) for each in examples_in(path)):
        if not (example.get("episode_id") and "screenshots" in example):
            raise BatchError([origin.problem("it has no episode_id or no screenshots, so it is not AndroidControl's.")])
        goal = b"".join(example.get("goal", ())).decode(errors="replace")
        fields = by_a_person("androidcontrol", number := example["episode_id"][0], goal)
        fields["human_steps"] = len(example.get("actions", ()))
        yield Episode(fields, {}, "android", split_of(number), origin, partial(_steps, example))


def _steps(example: Example) -> Iterator[Step]:
    screens, actions = example["screenshots"], example.get("actions", [])
    trees = example.get("accessibility_trees") or [b""] * len(screens)
    if not len(screens) == len(trees) == len(actions) + 1:
        raise ValueError(f"it has {len(actions)} actions, {len(screens)} screens and {len(trees)} trees")
    said = dict(enumerate(example.get("step_instructions", ())))
    for number, (screen, tree) in enumerate(zip(screens, trees, strict=True)):
        step = Step(number, screen, _hierarchy(tree) if tree else None)
        if actions[number:]:
            code, words = actions[number].decode(), said.get(number, b"").decode(errors="replace").strip()
            step = step._replace(code=code, original=json.loads(code), said=words or None)
        yield step


def _hierarchy(forest: bytes) -> Element:
    root = Element("hierarchy")
    for window in map(fields_of, fields_of(forest)[1]):
        title = str(last(window, _TITLE), "utf-8", "replace")
        top = SubElement(root, "window", layer=str(last(window, _LAYER, 0)), title=title)
        nodes, parents = list(map(fields_of, fields_of(last(window, _TREE))[1])), dict[int, Element]()
        elements = [Element("node") for _ in nodes]
        for node, element in zip(nodes, elements, strict=True):
            corners = (last(fields_of(last(node, _BOUNDS)), side, 0) for side in (1, 2, 3, 4))
            element.attrib = {
                **{name: str(last(node, key), "utf-8", "replace") for key, name in _TEXTS.items() if node[key]},
                **{name: "true" for key, name in _FLAGS.items() if last(node, key, 0)},
                **({} if last(node, _VISIBLE, 0) else {"visible-to-user": "false"}),
                "bounds": "[{},{}][{},{}]".format(*corners),
            }
            parents |= dict.fromkeys(numbers_in(node[_CHILDREN]), element)
        for node, element in zip(nodes, elements, strict=True):
            parents.get(last(node, _ID, 0), top).append(element)
    return root
