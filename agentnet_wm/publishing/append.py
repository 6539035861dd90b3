"""Adding a batch to a dataset as its next round."""

from collections.abc import Iterable
from typing import Any

from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import PUBLIC_FORMATS
from agentnet_wm.findings.findings import UNREAD
from agentnet_wm.findings.limits import TO_READ, Limits
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.readers import episodes_in
from agentnet_wm.formats.walks import Batch
from agentnet_wm.publishing.commit import AppendResult, commit
from agentnet_wm.publishing.destination import destination_at
from agentnet_wm.publishing.gate import check_batch
from agentnet_wm.publishing.in_rounds import append_in_rounds
from agentnet_wm.screens.ocr import can_read
from agentnet_wm.stores.locations import Location

PUBLISHING = ("allow", "fail_on", "public", "deep", "keep_broken", "splits_from", "card", "encoding", "keep_bytes")
"""The options of `append` that the collector passes on."""


def append(
    batch: Location,
    dest: Location,
    *,
    outcomes: str | Iterable[str] | None = None,
    round: int | None = None,
    dry_run: bool = False,
    card: Location | None = None,
    **options: Any,
) -> AppendResult:
    """Publish a folder of walks as the next round of the dataset at `dest`, creating the dataset if need be.

    The round is committed whole or not at all. Repeating an append is harmless: walks already present with the
    same content are skipped, and whatever an interrupted append left undone is finished.

    Args:
        batch: A folder with a folder for each walk, or what `format` says. A zip or tar file is read as a folder.
            The reviews of tasks in its `candidates.jsonl`, if it has one, are published too.
        dest: A folder, `hf://datasets/org/name`, or `s3://bucket/prefix`.
        outcomes: Store the transitions of these outcomes only. It is fixed when the dataset is created.
        round: Commit as this round, succeed if that round already is this batch, and refuse otherwise.
        dry_run: Check everything and write nothing.
        card: A folder of prose for the card, laid out like dataset_card/. Later rounds keep it.
        options: The rest of this list. `audit`, `copy` and `WalksBuilder` take them too.
        allow: What to publish all the same, such as `["secrets", "personal-data=5%", "unjudged"]`. By default
            "secrets", "no-transitions" and "misplaced-actions" stop any batch, "personal-data" and "unread-screens"
            stop one for a public repository, and a run with no verdict waits.
        fail_on: Other findings that refuse the batch, such as `["blank-screens", "unparsed-actions=5%"]`.
        public: Make a new Hub repository public, or say that an empty one is meant to be.
        deep: Read the text on the screens for secrets and personal data, as is done for a public repository. It needs
            the extra `ocr`.
        keep_broken: Record a broken or abandoned walk as invalid, with its sound transitions, and go on.
        format: "walks", "osworld" for a folder of results, "agentnet" for a file of records, or "harbor" for jobs.
            "androidcontrol", "aitw", "odyssey" and "gui360" are public datasets, which become rounds of 10,000 rows.
        task_files: For OSWorld, the folder of the benchmark's task files.
        screenshots: For OSWorld, whether a line's screenshot is from "before" or "after" its action.
        images: For AgentNet, GUI-Odyssey and GUI-360, the folder of images. The default is to look beside the records.
        points: The scale of the actions' points, if they are not pixels of the screens: "0-1000", "0-1", or the size
            that the model saw, such as "1280x720". Add ",yx" if y comes first. They are stored as pixels.
        resplit: Accept walks whose own `split` disagrees with the rule, and follow the rule.
        keep_splits: Accept them, and keep their own split for those recordings from now on.
        splits_from: Another dataset, such as the other half. Its recordings keep their splits in this one too.
        encoding: How screens are stored: "png", or "tiles", which is smaller and quicker to read but which browsers
            cannot show. It is fixed when the dataset is created, where the default is "png".
        keep_bytes: Store screenshot files as they are, whatever the encoding.
        workers: How many processes to use. The default is one per core.
        ray: Encode on the Ray cluster at this address, as `ray.init` takes it.
        progress: False hides the progress bars.
        token, cache_dir: As for `open_dataset`. The cache needs room for the encoded batch.

    Raises:
        BatchError: The batch is faulty; `problems` lists every fault by file and line.
        OutcomeUnknown: The commit was sent, and it cannot be told whether it landed.
        Error: Any other refusal, such as a finding that stops it.

    Example:
        result = wm.append("batch-003", "hf://datasets/me/walks")
        print(result.revision, len(result.added))
    """
    chosen = BatchOptions.of(options)
    to = destination_at(dest, chosen, outcomes, card, round, dry_run)
    if chosen.format in PUBLIC_FORMATS:
        return append_in_rounds(episodes_in(batch, chosen), to, chosen)
    with check_batch(batch, chosen, to) as checked:
        checked.raise_if_refused()
        if round and round > len(checked.seen[to].log.rounds) and not checked.new:
            raise Error(
                f"This batch has no finished walk that {to.store.location} lacks, so it cannot be round {round}."
            )
        return commit(checked, to)


def check_ahead(dest: Location, has_screens: bool, card: Location | None = None, **options: Any) -> None:
    """Before hours of collecting: raise if `append` could publish no batch there with these options."""
    chosen = BatchOptions.of(options)
    with check_batch(Batch(), chosen, destination_at(dest, chosen, card=card)) as checked:
        checked.raise_if_refused()
    limits = Limits.of(chosen, checked.public)
    if has_screens and limits.stops_by_default(UNREAD) and UNREAD not in limits.allow and not can_read():
        raise Error(f"{UNREAD}: The text on the screens has to be read before they are published. {TO_READ}")
