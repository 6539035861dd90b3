"""The shapes here are those measured on real screens at 1920x1080."""

import random

import pyarrow as pa
import pytest
from PIL import Image

import agentnet_wm as wm
from agentnet_wm.core.columns import arrow_schema
from agentnet_wm.screens.noise import change_class, change_classes
from tests.synthetic import write_walk

CLOCK, NEW_HOUR, TRAY_CLOCK = (1044, 7, 10, 12), (967, 7, 88, 12), (1840, 1045, 50, 28)
CARET, SPECK = (384, 224, 1, 18), (105, 789, 1, 1)
OLD_POINTER, ARROW, I_BEAM, CROSS = (598, 100, 15, 21), (498, 398, 15, 21), (496, 391, 8, 20), (489, 389, 23, 23)
TICK, TICK_UNDER_ARROW = (494, 394, 13, 13), (495, 395, 18, 24)


def classed(kind, boxes, nodes, role=None, scale=1):
    boxes = [dict(zip(("x", "y", "width", "height"), (side * scale for side in box), strict=True)) for box in boxes]
    point = {"x": 500 * scale, "y": 400 * scale} if kind in ("click", "move") else {"x": None, "y": None}
    return change_class(
        {
            "changed_pixels": sum(box["width"] * box["height"] for box in boxes) // 2 + bool(boxes),
            "changed_boxes": boxes,
            "changed_nodes": nodes,
            "action": {"kind": kind, **point},
            "action_target": role and {"role": role},
            "before_width": 1920 * scale,
            "before_height": 1080 * scale,
        }
    )


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize(
    ("expected", "kind", "boxes", "nodes", "role"),
    [
        ("identical", "wait", [], 0, None),
        ("noise", "wait", [CLOCK], 2, None),
        ("noise", "type", [NEW_HOUR, SPECK], None, None),
        ("noise", "key", [TRAY_CLOCK, CARET], 2, None),
        ("noise", "click", [CARET], None, None),
        ("noise", "click", [OLD_POINTER, ARROW, CLOCK], None, None),
        ("noise", "click", [OLD_POINTER, I_BEAM], 3, "static"),
        ("noise", "click", [OLD_POINTER, CROSS], 0, "label"),
        ("noise", "move", [OLD_POINTER, ARROW], 1, "check-box"),
        ("noise", "click", [(490, 391, 14, 21)], 0, "text"),
        ("noise", "click", [(496, 374, 8, 37)], 0, "text"),
        ("noise", "click", [(478, 391, 26, 20), CARET], 0, "paragraph"),
        ("changed", "click", [(490, 391, 14, 21)], 1, "text"),
        ("changed", "click", [(470, 391, 46, 20)], 0, "text"),
        ("changed", "click", [TICK], 1, "check-box"),
        ("changed", "click", [TICK], None, None),
        ("changed", "click", [OLD_POINTER, TICK_UNDER_ARROW], None, None),
        ("changed", "click", [OLD_POINTER, ARROW, CLOCK], 1, "check-box"),
        ("changed", "type", [(384, 224, 2, 12)], None, None),
        ("changed", "key", [(384, 224, 2, 12)], 1, None),
        ("changed", "key", [(700, 1065, 65, 11)], 0, None),
        ("changed", "click", [(0, 0, 900, 700)], 0, None),
        ("changed", "type", [(384, 224, 2, 2)], 1, None),
        ("changed", "click", [(450, 2, 90, 24)], 40, None),
        ("unknown", "key", [CARET], None, None),
        ("unknown", "key", [TICK], None, None),
    ],
)
def test_clocks_carets_and_pointers_are_noise_and_ticks_and_letters_are_not(expected, kind, boxes, nodes, role, scale):
    assert classed(kind, boxes, nodes, role, scale) == expected


def test_filtering_by_class_reads_no_image(tmp_path, hub, repo):
    walk = write_walk(tmp_path, "w", steps=1, branches=3)
    Image.open(walk / "step_000/before.png").save(walk / "step_000/branch_00/after.png")
    Image.new("RGB", (9, 9)).save(walk / "step_000/branch_01/after.png")
    Image.new("RGB", (64, 48)).save(walk / "step_000/branch_02/after.png")
    wm.append(walk, f"hf://datasets/{repo}")
    data = wm.open_dataset(repo)
    found = [
        data.filter(change_class=name).index["branch_index"].to_pylist() for name in ("identical", "unknown", "changed")
    ]
    assert found == [[0], [1], [None, 2]]
    assert hub.downloads("data/") == []


def test_the_classes_of_many_rows_at_once_are_those_of_each():
    rng, rows = random.Random(0), []
    for _ in range(3000):
        height = rng.choice([720, 1080, 2160, None])
        places = [0, 10, 30, 500, (height or 0) - 40, (height or 0) - 70]
        sizes = [1, 2, 12, 20, 24, 25, 48, 49, 170]
        boxes = [
            {
                "x": rng.choice([5, 1800]),
                "y": rng.choice(places),
                "width": rng.choice(sizes),
                "height": rng.choice(sizes),
            }
            for _ in range(rng.randint(1, 2))
        ]
        row = {"changed_pixels": rng.choice([None, 0, 40, 40, 40, 5000]), "changed_nodes": rng.choice([None, 0, 3])}
        row |= {"changed_boxes": rng.choice([None, boxes, boxes, boxes]), "before_width": 1920, "before_height": height}
        rows.append(row | {"action": {"kind": rng.choice(["click", "key"]), "x": 6, "y": 501}, "action_target": None})
    each = list(map(change_class, rows))
    assert set(each) == {"identical", "noise", "changed", "unknown"}
    assert change_classes(pa.RecordBatch.from_pylist(rows, arrow_schema("index"))[7:]).to_pylist() == each[7:]
