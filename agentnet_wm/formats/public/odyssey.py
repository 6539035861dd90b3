"""GUI-Odyssey: a JSON file for each episode, with the screen before each action, and points from 0 to 1000."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from agentnet_wm.actions.scales import PointScale
from agentnet_wm.core.errors import Problem
from agentnet_wm.core.geometry import Point
from agentnet_wm.formats.files import json_object, read_bytes, text_of
from agentnet_wm.formats.layout import folders_under, is_junk, leaves
from agentnet_wm.formats.options import BatchOptions, given_folder
from agentnet_wm.formats.public.episodes import Episode, Step, by_a_person, official_splits
from agentnet_wm.formats.walks import InputFile, Origin
from agentnet_wm.screens.decoding import screen_size

_PLAIN = {
    "KEY_HOME": "mobile.home()", "HOME": "mobile.home()", "KEY_BACK": "mobile.back()", "BACK": "mobile.back()",
    "KEY_APPSELECT": "mobile.recents()", "KEY_RECENT": "mobile.recents()",
    "COMPLETE": "DONE", "INCOMPLETE": "FAIL", "IMPOSSIBLE": "FAIL",
}  # fmt: skip
_WORDS = ("ps", "description", "intention", "context")


def annotations(root: Path) -> list[Path]:
    files = sorted((root / "annotations").iterdir()) if (root / "annotations").is_dir() else []
    return [path for path in files if path.suffix.lower() == ".json" and not is_junk(path.name)]


def episodes(root: Path, options: BatchOptions) -> Iterator[Episode]:
    split_of = official_splits(root, ["splits/random_split.json"], options)
    images = given_folder(options.images, "--images") or root / "screenshots"
    # It is shipped in many folders, which most users then merge.
    by_name = cache(lambda: {name: folder / name for folder, _, names in folders_under(images) for name in names})

    def steps(record: Any, origin: Origin, problems: list[Problem]) -> Iterator[Step]:
        if problems:
            raise ValueError(problems[0].message)
        for step in sorted(record["steps"], key=lambda step: int(step["step"])):
            if not (path := by_name().get(name := step["screenshot"])) or leaves(path, images.resolve()):
                raise ValueError(f"its screenshot {name} is not in {images.name}")
            try:
                code = _code(step["action"], step.get("info"), screen_size(read_bytes(path)))
            except ValueError as fault:
                raise ValueError(f"{name} {fault}") from None
            given, extra = [step["action"], step.get("info")], {key: step[key] for key in _WORDS if step.get(key)}
            said = step.get("low_level_instruction")
            yield Step(int(step["step"]), InputFile(path, name, origin), None, code, given, said, extra)

    for path in annotations(root):
        origin, problems = Origin(f"annotations/{path.name}"), list[Problem]()
        record: Any = (text := text_of(path, origin.file, problems)) is not None and json_object(text, origin, problems)
        record = record or {}
        task, name = record.get("task_info") or {}, record.get("episode_id", path.stem)
        task = task if isinstance(task, dict) else {}
        fields = by_a_person("gui-odyssey", name, task.get("instruction"), human_steps=record.get("step_length"))
        extra = {key: value for key, value in task.items() if key != "instruction"}
        extra["device_info"] = record.get("device_info")
        yield Episode(fields, extra, "android", split_of(name), origin, partial(steps, record, origin, problems))


def _code(action: str, info: Any, size: tuple[int, int]) -> str:
    if action in ("TYPE", "TEXT"):
        return f"pyautogui.write({str(info)!r})"
    if code := _PLAIN.get(info if isinstance(info, str) and action in ("CLICK", "LONG_PRESS") else action):
        return code
    if action not in ("CLICK", "LONG_PRESS", "SCROLL") or not isinstance(info, list):
        return f"odyssey.{action}({info!r})"
    points = [
        tuple(PointScale((1000, 1000)).on(size, Point(*each)))
        for each in (info if isinstance(info[0], list) else [info])
    ]
    if action == "SCROLL":  # the way of the finger
        return f"mobile.swipe({points[0]}, {points[-1]})"
    return f"{'pyautogui.click' if action == 'CLICK' else 'mobile.long_press'}{points[0]}"
