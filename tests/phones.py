"""A small phone, and its episodes in the files of the public datasets. Other libraries write the records."""

import gzip
import io
import json

import numpy as np
from PIL import Image

SIZE = WIDTH, HEIGHT = 108, 240


def pixels(page, clock=0):
    screen = np.full((HEIGHT, WIDTH, 3), 250, np.uint8)
    screen[2:10, 4:20], screen[40 + 10 * page : 80 + 10 * page, 10:98] = clock, (page * 20, 90, 200)
    return screen


def png(page, clock=0):
    Image.fromarray(pixels(page, clock)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def forest(windows):
    """Each window is a list of nodes, as dicts with `bounds` of left, top, right and bottom. The first is in front."""
    from android_env.proto.a11y.android_accessibility_forest_pb2 import AndroidAccessibilityForest

    made = AndroidAccessibilityForest()
    for layer, nodes in enumerate(reversed(windows)):
        tree = made.windows.add(layer=layer).tree
        for number, node in enumerate(nodes):
            box = dict(zip(("left", "top", "right", "bottom"), node["bounds"], strict=True))
            fields = {"is_visible_to_user": True, "is_enabled": True, **node}
            del fields["bounds"]
            tree.nodes.add(unique_id=number, bounds_in_screen=box, **fields)
    return made.SerializeToString()


def page_tree(page, clock=0):
    own, text = {"package_name": "org.example.notes"}, "android.widget.TextView"
    bar = [
        {"package_name": "com.android.systemui", "class_name": text, "text": f"8:0{clock}", "bounds": (4, 0, 20, 12)}
    ]
    return forest([bar, [
        own | {"class_name": "android.widget.FrameLayout", "bounds": (0, 0, *SIZE), "child_ids": [1]},
        own | {"class_name": "android.widget.LinearLayout", "is_clickable": True, "bounds": (10, 40, 98, 80),
               "child_ids": [2]},
        own | {"class_name": text, "text": f"Page {page}", "bounds": (12, 50, 60, 70)},
    ]])  # fmt: skip


def write_records(path, examples):
    from tfrecord.writer import TFRecordWriter

    path.parent.mkdir(parents=True, exist_ok=True)
    writer, kinds = TFRecordWriter(str(path)), {bytes: "byte", int: "int", float: "float"}
    for example in examples:
        lists = {key: value if isinstance(value, list) else [value] for key, value in example.items()}
        lists = {key: [v.encode() if isinstance(v, str) else v for v in values] for key, values in lists.items()}
        writer.write({key: (values, kinds[type(values[0])]) for key, values in lists.items() if values})
    writer.close()
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return path


ACTIONS = [
    {"action_type": "click", "x": 30, "y": 60},
    {"action_type": "scroll", "direction": "down"},
    {"action_type": "wait"},
]


def android_control(folder, ids=(0, 1, 2), actions=ACTIONS):
    """A wait only moves the clock."""
    pages = np.cumsum([0, *(action["action_type"] != "wait" for action in actions)]).tolist()
    examples = (
        {
            "episode_id": number,
            "goal": f"Open note {number}",
            "screenshots": [png(page, clock + number) for clock, page in enumerate(pages)],
            "accessibility_trees": [page_tree(page, clock) for clock, page in enumerate(pages)],
            "actions": list(map(json.dumps, actions)),
            "step_instructions": [f"Step {place}" for place in range(len(actions))],
        }
        for number in ids
    )
    write_records(folder / "android_control-00000-of-00001", examples)
    (folder / "splits.json").write_text(json.dumps({"train": [0], "validation": [1], "Test": [2]}))
    return folder
