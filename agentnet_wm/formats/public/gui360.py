"""GUI-360: a JSONL file for each run of an agent in Word, Excel or PowerPoint, with the screen before each action."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from agentnet_wm.core.labels import Split
from agentnet_wm.formats.archives import as_folder
from agentnet_wm.formats.files import read_bytes, read_text
from agentnet_wm.formats.layout import folders_under, is_junk, leaves
from agentnet_wm.formats.options import BatchOptions, given_folder
from agentnet_wm.formats.public.episodes import Episode, Step
from agentnet_wm.formats.walks import Origin
from agentnet_wm.trees.windows import role_of_control

_KEYS = {
    "control": "ctrl", "menu": "alt", "return": "enter", "escape": "esc", "back": "backspace", "prior": "pageup",
    "next": "pagedown", "lwin": "win", "bs": "backspace", "bksp": "backspace",
}  # fmt: skip
_MODIFIERS = ("ctrl", "alt", "shift", "win")
_KEY = re.compile(r"\{(?:VK_)?(\w+|.)(?: (\d{1,3}|down|up))?\}|(.)", re.DOTALL)


def runs(root: Path) -> Iterator[Path]:
    """Each is data/APPLICATION/CATEGORY/success or fail/NAME.jsonl."""
    for folder, inside, names in folders_under(root):
        inside[:] = [each for each in inside if each.name not in ("image", "images", "processed_data")]
        if len(folder.parents) > 2 and folder.parents[2].name == "data":
            yield from (folder / name for name in names if name.endswith(".jsonl") and not is_junk(name))


def episodes(root: Path, options: BatchOptions) -> Iterator[Episode]:
    for path in runs(root):
        part, application, category = path.parents[4], path.parents[2].name, path.parents[1].name
        name, origin = f"gui360-{application}-{category}-{path.stem}", Origin(Path(*path.parts[-6:]).as_posix())
        fields: dict[str, object] = {"trajectory_id": f"{name}-{path.parent.name}", "split_key": name}
        fields |= {"application": application, "source": "gui360"}
        split: Split = "test" if part.name == "test" else "train"
        images = given_folder(options.images, "--images") or _images_in(part)
        steps = partial(_steps, path, images, fields)
        yield Episode(fields, {"category": category}, "windows", None if options.resplit else split, origin, steps)


def _images_in(part: Path) -> Path:
    return part / "image" if (part / "image").is_dir() else as_folder(part / "image.tar.gz")


def _steps(path: Path, images: Path, fields: dict[str, object]) -> Iterator[Step]:
    """It also fills in the `fields` that only the file has."""
    lines = []
    for number, line in enumerate(read_text(path, 1 << 30).split("\n"), 1):
        try:
            lines += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"line {number} is not valid JSON ({error})") from None
    judged = lines[0].get("evaluation") or {}
    verdict = {"yes": "success", "no": "failure"}.get(str(judged.get("complete")).lower())
    fields |= {"instruction": lines[0].get("request"), "judged_outcome": verdict}
    fields |= {"judge_rationale": judged.get("reason"), "judge_version": verdict and "GUI-360's own model"}
    for line in sorted(lines, key=lambda line: int(line["step_id"])):
        step, below = line["step"], Path(*path.parts[-4:-2])
        given = Path(*PureWindowsPath(step.get("screenshot_clean") or "").parts)
        places = (images / top / below / given for top in ("", "image"))
        image = next((each for each in places if each.is_file() and not leaves(each, images.resolve())), None)
        if given.name and not image:
            raise ValueError(f"its screenshot {(below / given).as_posix()} is not in {images.name}")
        action = {key: value for key, value in (step.get("action") or {}).items() if "desktop" not in key}
        code, extra = _code(action, step.get("status")), {key: step[key] for key in ("subtask",) if step.get(key)}
        screen, tree = read_bytes(image) if image else None, _tree(step.get("ui_tree"), below.parts[0])
        yield Step(int(line["step_id"]), screen, tree, code, action, step.get("thought"), extra)


def _code(action: dict[str, Any], status: object) -> str:
    function, args = action.get("function") or "", action.get("args") or {}
    x, y = (args.get(axis) if (own := action.get(f"coordinate_{axis}")) is None else own for axis in "xy")
    at, button = f"x={x!r}, y={y!r}", args.get("button") or "left"
    if function in ("", "summary"):  # the agent only speaks
        return "DONE" if status == "OVERALL_FINISH" else "WAIT"
    if ("click" in function or function == "set_focus") and x is not None:
        clicks = 2 if args.get("double") or "double" in function else 1
        lines = [f"pyautogui.click({at}, clicks={clicks}, button={button!r})"]
    elif function == "drag" and "start_x" in args:
        lines = [f"pyautogui.moveTo({args['start_x']!r}, {args['start_y']!r})"]
        lines.append(f"pyautogui.dragTo({args['end_x']!r}, {args['end_y']!r}, button={button!r})")
    elif function == "wheel_mouse_input":
        lines = [f"pyautogui.scroll({args.get('wheel_dist')!r}, {at})"]
    elif function == "type":
        lines = [f"pyautogui.click({at})"] * (x is not None and args.get("control_focus") is not False)
        lines += ["pyautogui.hotkey('ctrl', 'a')"] * bool(args.get("clear_current_text"))
        lines += _presses(args["keys"]) if args.get("keys") else [f"pyautogui.write({args.get('text')!r})"]
    else:  # a call into Office, which no mouse or keyboard makes
        return f"office.{function}({', '.join(f'{key}={value!r}' for key, value in args.items())})"
    if held := str(args.get("pressed") or args.get("key_hold") or "").lower():
        lines = [f"pyautogui.keyDown({_KEYS.get(held, held)!r})", *lines, f"pyautogui.keyUp({_KEYS.get(held, held)!r})"]
    return "\n".join(lines)


def _presses(keys: str) -> Iterator[str]:
    """In pywinauto's spelling, a modifier is held for the next key."""
    held = list[str]()
    for name, how, letter in _KEY.findall(keys):
        key = letter or _KEYS.get(name.lower(), name.lower())
        if how in ("down", "up"):
            yield f"pyautogui.key{how.title()}({key!r})"
        elif key in _MODIFIERS:
            held.append(key)
        else:
            yield from [f"pyautogui.hotkey({[*held, key]!r})" if held else f"pyautogui.press({key!r})"] * int(how or 1)
            held = []
    yield from [f"pyautogui.hotkey({held!r})"] * bool(held)


def _tree(top: Any, application: str) -> Element | None:
    if not (isinstance(top, dict) and top):
        return None
    root = Element("desktop-frame", {f"xmlns:{key}": f"uri:deskat:{name}.at-spi.gnome.org" for key, name in _PREFIXES})
    pending = [(SubElement(root, "application", name=application), top)]
    for parent, node in pending:
        element = SubElement(parent, role_of_control(str(node.get("control_type"))), name=str(node.get("name") or ""))
        box = node.get("adjusted_rectangle") or {}  # in its window, which is what the screenshot shows
        if box and box["right"] > box["left"] and box["bottom"] > box["top"]:
            size = f"({box['right'] - box['left']}, {box['bottom'] - box['top']})"
            element.attrib |= {
                "st:showing": "true",
                "cp:screencoord": f"({box['left']}, {box['top']})",
                "cp:size": size,
            }
        pending += ((element, child) for child in node.get("children") or ())
    return root


_PREFIXES = (("st", "state"), ("cp", "component"))
