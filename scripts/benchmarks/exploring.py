"""The explorer beside `uniform-element`, and how many branches a minute each makes."""

import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import agentnet_wm as wm
from agentnet_wm.trees.diffs import showing_in

_ROOT = Path(__file__).parents[2]
_TASKS, _STEPS, _BRANCHES = 6, 15, 5
# Nothing but this benchmark has a use for `uniform-element` alone on a desktop.
_UNIFORM = """
import dataclasses
from agentnet_wm.collect import collector
made = collector.WalkSettings
collector.WalkSettings = lambda *given: dataclasses.replace(made(*given), explores=False)
"""
_COLLECT = """
import agentnet_wm as wm, json, sys
wm.collect(json.loads(sys.argv[1]), sys.argv[2], progress=False, **json.loads(sys.argv[3]))
"""


def _collected(batch: Path, package: Path, before: str, workers: int | None) -> float:
    """Returns the seconds that it took. Calc's tasks come first, so that no worker is left alone at the end."""
    tasks = list(map(json.loads, (_ROOT / "examples/tasks.jsonl").read_text().splitlines()[:_TASKS]))
    tasks.sort(key=lambda task: task["application"] != "libreoffice_calc")
    options = {"steps": _STEPS, "branches": _BRANCHES} | ({"workers": workers} if workers else {})
    began, arguments = time.perf_counter(), (json.dumps(tasks), batch, json.dumps(options))
    subprocess.run([sys.executable, "-c", before + _COLLECT, *arguments], cwd=package, check=True)
    return time.perf_counter() - began


def _figures(batch: Path, seconds: float, actions: int) -> dict[str, str]:
    """The counts are of the first `actions`, taking all walks' first steps first."""
    wm.append(batch, dest := batch.with_suffix(".dataset"), progress=False)
    every = wm.open_dataset(dest).index.to_pylist()
    rows = sorted(every, key=lambda row: (row["step"], row["transition_id"]))[:actions]
    trees = sorted(batch.glob("*/step_*/**/after.a11y.xml"), key=lambda path: path.relative_to(batch).parts[1])
    kinds = Counter(row["action"]["kind"] for row in rows)
    branches = sum(row["branch_index"] is not None for row in every)
    return {
        "Main steps; branches": f"{len(every) - branches}; {branches}",
        "Branches a minute": f"{branches / seconds * 60:.1f}",
        "Actions compared": str(len(rows)),
        "Distinct screens, by their elements": str(
            len({frozenset(showing_in(path.read_text()).items()) for path in trees[:actions]})
        ),
        "Distinct screens, by their pixels": str(len({row["after_hash"] for row in rows})),
        "No-ops": f"{sum(row['change_class'] in ('identical', 'noise') for row in rows) / len(rows):.0%}",
        "Kinds of action; the commonest": f"{len(kinds)}; {max(kinds.values()) / len(rows):.0%}",
    }


def measure(work: Path, other: Path | None, workers: int | None) -> Iterator[tuple[str, ...]]:
    """`other` is a checkout of a version with no explorer, to be the peer. `workers` are the peer's."""
    peer = "`uniform-element`" + ", the other version" * bool(other)
    seconds = {
        "The explorer": _collected(work / "0", _ROOT, "", None),
        peer: _collected(work / "1", other or _ROOT, "" if other else _UNIFORM, workers),
    }
    actions = min(len(list(work.glob(f"{number}/*/step_*/**/after.png"))) for number in "01")
    columns = [_figures(work / str(number), taken, actions) for number, taken in enumerate(seconds.values())]
    yield "Measure", *seconds
    yield from ((name, *(column[name] for column in columns)) for name in columns[0])
