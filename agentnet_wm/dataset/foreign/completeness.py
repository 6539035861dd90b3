"""Whether a dataset has all its shards, as far as their names and its card tell."""

import re
from collections.abc import Iterator, Mapping

from pydantic import JsonValue

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.dataset.foreign.files import ForeignFiles, declared_in, listed
from agentnet_wm.stores.store import CARD

_NUMBERED = re.compile(
    r"(?P<start>(?:.*/)?(?P<series>[^/]*?))(?P<number>\d{1,6})(?P<of>[-_]of[-_])(?P<total>\d{1,6})\D[^/]*"
)


def check_whole(files: ForeignFiles, rows: Mapping[str, int]) -> None:
    """`rows` is how many each of its data files has."""
    for fault in _lacking_by_name(files, rows):
        raise Error(f"{files.location}: {fault} Download or restore the rest. To use only a part, rename its files.")
    for fault in _lacking_by_card(files, rows):
        raise Error(f"{files.location}: {fault} Download or restore the rest. To use only a part, correct the card.")


def _lacking_by_name(files: ForeignFiles, rows: Mapping[str, int]) -> Iterator[str]:
    """Among all the files, since a card may choose some of a series."""
    names = (file.name for file in files.view.files if file.name.lower().endswith((".parquet", ".arrow")))
    for series in grouped(filter(None, map(_NUMBERED.fullmatch, names)), lambda m: (m["series"], m["total"])).values():
        total = int(series[0]["total"])
        if len(series) == len({shard["number"] for shard in series}) == total:  # in however many folders
            continue
        for shards in grouped(series, lambda shard: shard["start"]).values():
            numbers, first = {int(shard["number"]) for shard in shards}, shards[0]
            if len(numbers) < total and any(shard[0] in rows for shard in shards):
                lacking = next(number for number in range(total in numbers, total + 1) if number not in numbers)
                name = f"{first['start']}{lacking:0{len(first['number'])}d}{first['of']}{first['total']}"
                yield f"the files' names count {total:,} shards, and it has {len(numbers):,}. {name} is missing."


def _lacking_by_card(files: ForeignFiles, rows: Mapping[str, int]) -> Iterator[str]:
    """More rows than it counts are no fault: a card is often left as it was when a round is added."""
    infos = [info for info in listed(files.header().get("dataset_info")) if isinstance(info, dict)]
    for config in files.configs() or [{}]:
        declared = list(declared_in([config]))
        for each in declared:
            if "://" not in each.path and not any(each.pattern.match(file.name) for file in files.view.files):
                yield f"{CARD} has rows in {each.path}, and there is no such file."
        name = config.get("config_name", "default")
        own = [info for info in infos if info.get("config_name", "default") == name] or infos * (not config)
        counts = _counts(own[0]) if len(own) == 1 else {}
        by_split = counts.keys() <= {each.split for each in declared}
        for split, count in counts.items() if by_split else [("", sum(counts.values()))]:
            patterns = [each.pattern for each in declared if split in ("", each.split)]
            held = [number for file, number in rows.items() if not patterns or any(p.match(file) for p in patterns)]
            if held and sum(held) < count:  # with none, the config is not in Parquet
                yield f"{CARD} counts {count:,} rows{f' in {split}' * by_split}, and the files hold {sum(held):,}."


def _counts(info: dict[str, JsonValue]) -> dict[str, int]:
    splits = (split for split in listed(info.get("splits")) if isinstance(split, dict))
    return {str(split.get("name")): count for split in splits if isinstance(count := split.get("num_examples"), int)}
