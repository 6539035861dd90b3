"""Models that know nothing, beside the baseline and `Lookup`."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import agentnet_wm as wm

_DOT = np.array([(-2, -4), (2, 4)])
_ARROW = np.array([(0, 0), (0, 17), (4, 13), (7, 20), (10, 19), (7, 12), (12, 12)])

_Model = Callable[[wm.State, str], object]


def cheats(train: wm.Snapshot, size: tuple[int, int]) -> dict[str, _Model]:
    def drawing(draw: Callable[[ImageDraw.ImageDraw, Any, float], None]) -> _Model:
        def model(state: wm.State, action: str) -> Image.Image:
            image = Image.fromarray((item := state.item(action, size))["before"])
            if item["action_points_mask"][1] and (recorded := state.observation.size):
                draw(ImageDraw.Draw(image), item["action_points"][1] * size, size[0] / recorded[0])
            return image

        return model

    def blur(state: wm.State, action: str) -> Image.Image:
        return Image.fromarray(state.item(action, size)["before"]).filter(ImageFilter.GaussianBlur(2))

    diffs = Counter(row["completion"][0]["content"] for row in train.prompts("tree_to_diff", progress=False))
    [(commonest, _)] = (diffs - Counter({"no change": diffs.total()})).most_common(1)
    return {
        "A dot at the click": drawing(lambda pen, at, _: pen.rectangle((at + _DOT).ravel().tolist(), "black")),
        "A pointer": drawing(lambda pen, at, k: pen.polygon((at + _ARROW * k).ravel().tolist(), "black", "white")),
        "A blur": blur,
        "A blank": lambda *_: Image.new("RGB", size, "white"),
        "The commonest change": lambda *_: {"diff": commonest},
        'Always "no change"': lambda *_: {"diff": "no change"},
    }


def measure(dataset: Path) -> Iterator[tuple[str, ...]]:
    data, size = wm.open_dataset(dataset), (960, 540)
    train, held_out = data.filter(split="train"), data.filter(split=["val", "test"])
    names = ("gain_over_copy", "error_inside_change", "localisation", "noop_detection", "planning", "tree_diff_f1")
    yield "Model", *(f"`{name}`" for name in names)
    (models := cheats(train, size))["`Lookup`"] = wm.Lookup(train, progress=False)
    for title, model in models.items():
        found = wm.evaluate(held_out, model, size=size, progress=False).branch
        yield title, *(f"{found[name].value:.3f}" if name in found else "" for name in names)
    yield f"Copy or chance, on {found['planning'].rows} branches", *(f"{found[name].copy:.3f}" for name in names)
