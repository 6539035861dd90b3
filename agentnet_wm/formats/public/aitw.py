"""Android in the Wild: a record for each step, with the raw pixels of the screen before its action."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.errors import BatchError
from agentnet_wm.core.geometry import Point
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.public.episodes import Episode, Step, by_a_person, official_splits
from agentnet_wm.formats.public.records import Example, examples_in, record_files
from agentnet_wm.formats.sequences import short_digest
from agentnet_wm.formats.walks import Origin
from agentnet_wm.screens.image_files import raw_as_png

_TYPE, _TOUCH = 3, 4
_OTHERS = {5: "mobile.back()", 6: "mobile.home()", 7: "pyautogui.press('enter')", 10: "DONE", 11: "FAIL"}
_TAP = 0.04  # a finger that lifts within this of where it touched has not swiped
_RESULTS = ("results/action_type", "results/yx_touch", "results/yx_lift")


def episodes(root: Path, options: BatchOptions) -> Iterator[Episode]:
    split_of = official_splits(root, ["splits/standard.json", "standard.json"], options)
    records = (each for path in record_files(root) for each in examples_in(path))
    for name, own in groupby(records, _episode_of):
        origins, examples = zip(*own, strict=True)
        first = examples[0]
        # Its five parts number their episodes apart, so an id alone does not say which it is.
        digest = short_digest([_text(first, "goal_info"), [[each.get(key) for key in _RESULTS] for each in examples]])
        fields = by_a_person("aitw", name, _text(first, "goal_info"), trajectory_id=f"aitw-{name}-{digest[:6]}")
        fields["human_steps"] = next(iter(first.get("episode_length", ())), None)
        extra: dict[str, object] = {"device_type": _text(first, "device_type")}
        extra["android_api_level"] = next(iter(first.get("android_api_level", ())), None)
        yield Episode(fields, extra, "android", split_of(name), origins[0], partial(_steps, examples))


def _episode_of(record: tuple[Origin, Example]) -> str:
    if not (record[1].get("episode_id") and "image/encoded" in record[1]):
        raise BatchError([record[0].problem("it has no episode_id or no image, so it is not AITW's.")])
    return _text(record[1], "episode_id")


def _text(example: Example, key: str) -> str:
    return "".join(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in example.get(key, ()))


def _steps(examples: tuple[Example, ...]) -> Iterator[Step]:
    numbers = [example["step_id"][0] for example in examples]
    if len(set(numbers)) < len(numbers):
        raise ValueError("two of its steps have the same step_id")
    for number, example in sorted(zip(numbers, examples, strict=True), key=lambda pair: pair[0]):
        width, height, channels = (example[f"image/{name}"][0] for name in ("width", "height", "channels"))
        if len(screen := example["image/encoded"][0]) == width * height * channels:
            screen = raw_as_png(screen, (width, height), channels)
        original = {key.removeprefix("results/"): example.get(key) for key in _RESULTS}
        code, extra = _code(example, (width, height)), {"current_activity": _text(example, "current_activity")}
        yield Step(number, screen, _hierarchy(example, width, height), code, original, extra=dict(extra))


def _code(example: Example, size: tuple[int, int]) -> str:
    if (kind := example["results/action_type"][0]) == _TYPE:
        return f"pyautogui.write({_text(example, 'results/type_action')!r})"
    if kind != _TOUCH:
        return _OTHERS.get(kind, f"action_type_{kind}()")
    touch, lift = (Point(*example[key]) for key in _RESULTS[1:])
    start, end = (tuple(PointScale((1, 1), y_first=True).on(size, each)) for each in (touch, lift))
    return f"pyautogui.click{start}" if math.dist(touch, lift) <= _TAP else f"mobile.swipe({start}, {end})"


def _hierarchy(example: Example, width: int, height: int) -> Element | None:
    """Of the texts and icons that its makers read off the screen."""
    texts, kinds, places = (
        example.get(f"image/ui_annotations_{name}", []) for name in ("text", "ui_types", "positions")
    )
    root = SubElement(top := Element("hierarchy"), "node", {"class": "screen", "bounds": f"[0,0][{width},{height}]"})
    for at, (text, kind) in enumerate(zip(texts, kinds, strict=True)):
        y, x, high, wide = places[4 * at : 4 * at + 4]
        bounds = f"[{round(x * width)},{round(y * height)}][{round((x + wide) * width)},{round((y + high) * height)}]"
        said = {"class": "TextView", "text": text} if kind == b"TEXT" else {"class": "ImageView", "content-desc": kind}
        words = {key: each if isinstance(each, str) else each.decode(errors="replace") for key, each in said.items()}
        SubElement(root, "node", words, bounds=bounds, enabled="true")
    return top if texts else None
