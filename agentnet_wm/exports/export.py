"""Writing a selection to a new folder, whole or not at all."""

import os
from typing import Any

from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import EXPORT_LAYOUTS
from agentnet_wm.exports.batch import write_batch
from agentnet_wm.exports.sharegpt import write_sharegpt
from agentnet_wm.formats.writing import new_folder
from agentnet_wm.prompts.examples import Examples
from agentnet_wm.snapshot import Snapshot, selection_of

_OPTIONS = ("task", "size", "coordinates", "prompt", "targets", "choices", "seed", "turns")


def export(
    data: Snapshot, out: str | os.PathLike[str], layout: str = "walks", *, progress: bool = True, **options: Any
) -> int:
    """Write the selected rows as files, and return how many rows were written.

    Args:
        data: A snapshot, as `open_dataset` and `Snapshot.filter` give.
        out: A folder that is new or empty.
        layout: "walks" is the batch layout. Appending it to a new dataset gives the same rows, `collection_round`
            aside. "sharegpt" is JSONL with images, for LLaMA-Factory and ms-swift.
        progress: Show a progress bar.
        options: For "sharegpt", any of `task`, `size`, `coordinates`, `prompt`, `targets`, `choices`, `seed` and
            `turns`, as `Snapshot.prompts` takes them. The default task is "screen_to_diff".

    Example:
        wm.export(data.filter(split="train"), "sft", "sharegpt", task="screens_to_action", size=wm.MultipleOf(28))
    """
    if not isinstance(data, Snapshot):
        raise Error(f"Expected a snapshot, as `open_dataset` gives; found {data!r}.")
    if layout not in EXPORT_LAYOUTS:
        raise Error(f"Expected a layout among {', '.join(EXPORT_LAYOUTS)}; found {layout!r}.")
    if unknown := options.keys() - set(_OPTIONS):
        raise Error(f"export has no option {min(unknown)!r}. It takes layout, and for sharegpt {', '.join(_OPTIONS)}.")
    if options and layout != "sharegpt":
        raise Error(f"{min(options)} is an option of the sharegpt layout, not of {layout}.")
    selection = selection_of(data)
    examples = Examples(selection, **options, progress=progress) if layout == "sharegpt" else None
    with new_folder(out) as staged:
        return write_sharegpt(examples, staged, progress) if examples else write_batch(selection, staged, progress)
