#!/usr/bin/env python
"""Measure agentnet-wm against its peers, in one run on one machine. docs/benchmarks.md has the method and results."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click
from benchmarks import (
    batches,
    chart,
    cheating,
    contents,
    design_size,
    exploring,
    loading,
    looking_ahead,
    misplacing,
    others,
    publishing,
    redacting,
    reports,
    rollback,
    scale,
)
from tabulate import tabulate

PARTS = (
    "contents",
    "publishing",
    "loading",
    "batches",
    "scale",
    "reports",
    "design-size",
    "others",
    "exploring",
    "recall",
    "reading",
    "rollback",
    "cheats",
    "look-ahead",
    "misplaced",
)
_OF_THE_DATASET = {"contents", "cheats", "publishing", "loading", "batches", "scale", "reports", "others"}
_ROLLBACK_TASKS = 40


def show(rows: Iterable[tuple[str, ...]]) -> None:
    click.echo(tabulate(list(rows), "firstrow", tablefmt="github", disable_numparse=True) + "\n")


def without_branches(format: str, runs: Path, work: Path, repeats: int) -> None:
    publishing.append(runs, work / "ours", "--format", format)
    publishing.write_all(runs, work, format)
    show(publishing.sizes(work))
    show(loading.table(loading.measure(work, repeats, loading.FIRST_PASSES)))


@click.command()
@click.argument("batch", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(PARTS), multiple=True, default=PARTS, help="May be given several times.")
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True, help="Runs for each median.")
@click.option("--rows", type=click.IntRange(min=1), default=600_000, show_default=True, help="In the large index.")
@click.option("--chart", "chart_file", type=click.Path(path_type=Path), help="Draw the loading figures here, as SVG.")
@click.option(
    "--unbranched",
    type=(str, click.Path(exists=True, file_okay=False, path_type=Path)),
    metavar="FORMAT FOLDER",
    help="Also give the sizes and first passes of these runs, which have no branches.",
)
@click.option(
    "--other-version",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A checkout of version 0.2, to be the peer in exploring.",
)
@click.option("--other-workers", type=click.IntRange(min=1), help="The peer's workers in exploring.")
def main(
    batch: Path,
    only: tuple[str, ...],
    repeats: int,
    rows: int,
    chart_file: Path | None,
    unbranched: tuple[str, Path] | None,
    other_version: Path | None,
    other_workers: int | None,
) -> None:
    """Publish BATCH to temporary folders and read it back, and print the costs as ratios to peers."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        os.environ.update(AGENTNET_WM_CACHE=str(work / "cache"), HF_HOME=str(work / "home"), HF_HUB_OFFLINE="1")
        if "exploring" in only:
            show(exploring.measure(work, other_version, other_workers))
        if "recall" in only:
            show(redacting.recall(work))
        if "reading" in only:
            show(redacting.on_a_batch(batch, work))
        if "rollback" in only:
            show(rollback.measure(work, _ROLLBACK_TASKS))
        if "design-size" in only:
            show(design_size.measure(batch, work))
        if "look-ahead" in only:
            show(looking_ahead.measure(work))
        if "misplaced" in only:
            show(misplacing.measure(batch))
        if set(only) & _OF_THE_DATASET:
            publishing.append(batch, work / "ours")
        if "contents" in only:
            show(contents.measure(work / "ours"))
        if "cheats" in only:
            show(cheating.measure(work / "ours"))
        if {"publishing", "loading"} & set(only):
            publishing.write_all(batch, work)
            show(publishing.sizes(work))
        if "publishing" in only:
            show(publishing.measure(batch, work, repeats))
        if "loading" in only:
            contests = loading.measure(work, repeats)
            show(loading.table(contests))
            show(loading.cache_table(work))
            if chart_file:
                chart.draw(contests, chart_file)
        if "batches" in only:
            show(batches.measure(work, repeats))
        if "scale" in only:
            show(scale.measure(work, rows, repeats))
        if "reports" in only:
            show(reports.measure(batch, work, rows, repeats))
        if "others" in only:
            show(others.measure(batch, work, repeats))
        if unbranched:
            without_branches(*unbranched, work / "unbranched", repeats)


if __name__ == "__main__":
    main()
