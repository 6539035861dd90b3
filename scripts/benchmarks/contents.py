"""What the batch holds, by application."""

from collections.abc import Iterator
from pathlib import Path

import agentnet_wm as wm


def measure(dataset: Path) -> Iterator[tuple[str, ...]]:
    data = wm.open_dataset(dataset)
    every_walk, every_row = data.walks.to_pylist(), data.index.to_pylist()
    yield "Application", "Walks", "Invalid", "Main", "Branches", "Dropped", "No-ops", "With a tree diff"
    for name in [*sorted({str(walk["application"]) for walk in every_walk}), "All"]:
        walks = [walk for walk in every_walk if name in (str(walk["application"]), "All")]
        rows = [row for row in every_row if name in (str(row["application"]), "All")]
        branches = sum(row["branch_index"] is not None for row in rows)
        proposed = sum(each["count"] for walk in walks for each in walk["branches_proposed"] or ())
        counts = len(walks), sum(bool(walk["invalid_reason"]) for walk in walks), len(rows) - branches, branches
        no_ops = sum(row["change_class"] in ("identical", "noise") for row in rows)
        with_trees = sum(row["changed_nodes"] is not None for row in rows)
        dropped = f"{1 - branches / proposed:.1%}" if proposed else "unknown"
        shares = (f"{count / max(len(rows), 1):.0%}" for count in (no_ops, with_trees))
        yield name, *(f"{count:,}" for count in counts), dropped, *shares
