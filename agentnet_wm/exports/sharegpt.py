"""Examples as the JSONL that LLaMA-Factory and ms-swift read, with each distinct image written once."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from agentnet_wm.core.work import progress_bar
from agentnet_wm.prompts.examples import Example, Examples
from agentnet_wm.prompts.wording import as_messages
from agentnet_wm.screens.decoding import pixel_hash
from agentnet_wm.screens.image_files import ScreenEncoder
from agentnet_wm.screens.screen_set import Screen

_TAGS = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}


def write_sharegpt(examples: Examples, out: Path, progress: bool) -> int:
    files: dict[str, TextIO] = {}
    with ExitStack() as stack, progress_bar("Exporting", len(examples), progress) as bar:
        for example, images in _with_images(examples, out):
            if example.split not in files:
                files[example.split] = stack.enter_context((out / f"{example.split}.jsonl").open("w", encoding="utf-8"))
            asked = "".join(piece if isinstance(piece, str) else "<image>" for piece in example.prompt)
            messages = [*as_messages(example.turns, [asked]), {"role": "assistant", "content": example.completion}]
            line = example.labels | {"messages": messages}
            files[example.split].write(json.dumps(line | {"images": images} if images else line) + "\n")
            bar.update()
    columns = {"messages": "messages"} | ({"images": "images"} if examples.template.sides else {})
    entries = {
        f"{examples.task}_{split}": {
            "file_name": f"{split}.jsonl",
            "formatting": "sharegpt",
            "columns": columns,
            "tags": _TAGS,
        }
        for split in files
    }
    (out / "dataset_info.json").write_text(json.dumps(entries, indent=2) + "\n", "utf-8")
    return len(examples)


def _with_images(examples: Examples, out: Path) -> Iterator[tuple[Example, list[str]]]:
    """A file is named after its own pixels, since two screens can become one when they shrink."""
    encoder, paths = ScreenEncoder(), dict[Screen, str]()
    for block in examples.blocks():
        some = list(examples.read(block))
        shown = {row.screen(side): (row, side) for example in some for row, side in example.screens}
        if new := {screen: place for screen, place in shown.items() if screen not in paths}:
            screens = examples.screens.read(list(new.values()), examples.coordinates.geometry)
            for screen in new:
                name = pixel_hash(pixels := screens.picture(screen).array())
                paths[screen] = f"images/{name[:2]}/{name}.png"
                (out / paths[screen]).parent.mkdir(parents=True, exist_ok=True)
                (out / paths[screen]).write_bytes(encoder.png(pixels))
        yield from ((example, [paths[row.screen(side)] for row, side in example.screens]) for example in some)
