"""Walks whose screens show text."""

import json

from PIL import Image, ImageDraw, ImageFont

from tests.synthetic import node, tree

KEY = "ghp_" + "R8mKq2ZxT4vB7nW1cY5hJ9dF3sL6pA0gE2uX"
ADDRESS, PHONE, CARD = "fern.oakley@quillfield.org", "(415) 555-0132", "4111 1111 1111 1111"


def screen(*lines, is_dark=False, top=20):
    image = Image.new("RGB", (600, 120), (30, 30, 30) if is_dark else "white")
    pen = ImageDraw.Draw(image)
    for place, line in enumerate(lines):
        pen.text((12, top + 24 * place), line, "white" if is_dark else "black", ImageFont.load_default(15))
    pen.rectangle((500, 90, 590, 115), (200, 60, 40))
    return image


def field(text):
    states = 'st:showing="true" st:editable="true"'
    entry = f'<entry name="Note" {states} cp:screencoord="(0, 0)" cp:size="(600, 80)">{text}</entry>'
    return tree(node("frame", box=(0, 0, 600, 120), inside=entry))


def write(batch, name, screens, actions=None, trees=None, **fields):
    """Each step also has one branch, which changes nothing."""
    (folder := batch / name).mkdir(parents=True)
    (folder / "walk.json").write_text(json.dumps({"recording_id": name, "judged_outcome": "success", **fields}))
    rows = []
    for step in range(len(screens) - 1):
        (here := folder / f"step_{step:03d}/branch_00").mkdir(parents=True)
        for path, place in ((here.parent / "before", step), (here.parent / "after", step + 1), (here / "after", step)):
            screens[place].save(path.with_suffix(".png"))
            if trees:
                path.with_suffix(".a11y.xml").write_text(trees[place])
        rows.append({"step": step, "action.executed": actions[step] if actions else "pyautogui.press('down')"})
        rows.append({"step": step, "transition_role": "branch", "action.executed": "WAIT"})
    (folder / "transitions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return batch
