"""Columns that say where a walk is from: its dataset and its platform. They reach every reader as a join does."""

import json
import math
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.errors import Error
from agentnet_wm.dataset.joins import Join
from agentnet_wm.dataset.source import Source
from agentnet_wm.formats.walks import PLATFORM

DATASET = "dataset"

Shares = Sequence[float] | Mapping[str, float]


def origins(source: Source, names: Mapping[str, str]) -> Join | None:
    """`names` is what the user called each location. With one, and no platform on record, there is nothing to add."""
    platforms = _platforms(source.ledger) | _platforms(source.index)
    if not (platforms or len(names) > 1):
        return None
    walks = source.ledger["trajectory_id"].to_pylist()
    columns = {"trajectory_id": walks, PLATFORM: list(map(platforms.get, walks))}
    if len(names) > 1:
        parts = source.index.group_by(["trajectory_id", "part"]).aggregate([]).to_pylist()
        places = {row["trajectory_id"]: names[source.storage.facts(row["part"]).location] for row in parts}
        columns[DATASET] = list(map(places.get, walks))
    table = pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})
    return Join(table, "trajectory_id", source.cache_dir)


def _platforms(table: pa.Table) -> dict[str, str]:
    rows = table.select(["trajectory_id", "extra"]).filter(pc.match_substring(table["extra"], f'"{PLATFORM}": "'))
    firsts = rows.group_by("trajectory_id", use_threads=False).aggregate([("extra", "first")]).to_pylist()
    said = {row["trajectory_id"]: json.loads(row["extra_first"]).get(PLATFORM) for row in firsts}
    return {name: value.strip().lower() for name, value in said.items() if isinstance(value, str)}


def shares_by_name(shares: Shares | None, names: Sequence[str]) -> dict[str, float] | None:
    if shares is None:
        return None
    given = (
        {str(key): shares[key] for key in shares}
        if isinstance(shares, Mapping)
        else dict(zip(names, shares, strict=False))
    )
    if len(names) < 2 or len(shares) != len(names) or given.keys() != set(names):
        raise Error(f"shares takes one number for each of two or more datasets: {', '.join(names)}. Found {shares!r}.")
    if not (all(isinstance(n, int | float) and 0 <= n < math.inf for n in given.values()) and any(given.values())):
        raise Error(f"shares must be numbers that are not negative, and not all zero; found {shares!r}.")
    return given
