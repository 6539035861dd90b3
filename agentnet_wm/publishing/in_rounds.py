"""Appending a public dataset that may be far larger than memory and than the free disk, as several rounds."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentnet_wm.core.counts import WalkSummary, count
from agentnet_wm.core.work import progress_bar
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.public.episodes import Episode
from agentnet_wm.formats.sequences import without_copies
from agentnet_wm.formats.walks import Batch, Reading
from agentnet_wm.publishing.commit import AppendResult, commit
from agentnet_wm.publishing.destination import Destination
from agentnet_wm.publishing.gate import check_batch
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.stores.scratch import scratch_folder

MOST_ROWS = 10_000
"""A round ends with the episode that brings it to this many."""


def append_in_rounds(episodes: Iterator[Episode], to: Destination, options: BatchOptions) -> AppendResult:
    """An episode whose id is published is passed over without being unpacked, so a second run soon goes on."""
    published, skipped = set(to.store.read_for_writing().log.walks), list[str]()
    results, summaries, stored = list[AppendResult](), list[WalkSummary](), set[str]()

    def due(room: Path) -> Iterator[Reading]:
        rows = 0
        with progress_bar("Unpacking", MOST_ROWS, options.progress) as bar:
            for episode in episodes:
                if episode.id in published:
                    skipped.append(episode.id)
                    bar.set_postfix_str(f"{len(skipped):,} walks are published already", refresh=False)
                    bar.update(0)
                    continue
                yield (reading := episode.unpacked(room, options.keep_broken))
                bar.update(own := max(1, len(reading.remarks.files) // 2))
                if (rows := rows + own) >= MOST_ROWS:
                    return

    with scratch_folder(cache_root(options.cache_dir)) as scratch:
        while True:
            (room := scratch / "episodes").mkdir()
            if not (batch := Batch.of(without_copies(due(room)))).readings and results:
                break
            with check_batch(batch, options, to) as checked:
                results.append(commit(checked, to))
            summaries += (each.summary for each in checked.new)
            stored |= {walk.trajectory_id for walk in checked.walks if walk.outcome in to.outcomes_in(checked.seen[to])}
            published.update(results[-1].added)
            shutil.rmtree(room)
            to = replace(to, round=None)
    several = [f"It takes {len(results)} rounds, of about {MOST_ROWS:,} rows each."] * (len(results) > 1)
    return replace(
        results[-1],
        added=tuple(name for each in results for name in each.added),
        skipped=(*skipped, *(name for each in results for name in each.skipped)),
        notes=(*several, *(note for each in results for note in each.notes)),
        counts=count(summaries, stored),
        findings=tuple(finding for each in results for finding in each.findings),
    )
