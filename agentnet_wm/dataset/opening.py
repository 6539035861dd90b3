"""From what a user typed to a source, whoever wrote the dataset. Tables are imported late, to keep `info` quick."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agentnet_wm.core.account import Account
from agentnet_wm.core.citation import revision_digest
from agentnet_wm.core.errors import Error
from agentnet_wm.core.summary import Summary
from agentnet_wm.core.text import many
from agentnet_wm.stores.later_notices import later_notices
from agentnet_wm.stores.locations import Location, no_dataset, store_to_read
from agentnet_wm.stores.log import account_of, summary_of
from agentnet_wm.stores.store import Store, View

if TYPE_CHECKING:
    from agentnet_wm.dataset.foreign.revision import ForeignDataset
    from agentnet_wm.dataset.foreign.source import ForeignSource
    from agentnet_wm.dataset.source import Source

Sources = Location | Sequence[Location]
Revisions = str | Sequence[str] | None
ApplyNotices = bool | Literal["latest"]


class WithdrawnLater(UserWarning):
    """A pinned revision has, or may have, walks that were withdrawn after it."""


@dataclass(frozen=True, kw_only=True)
class OpenOptions:
    """`open_dataset` describes each."""

    mapping: Mapping[str, str | None] | None = None
    apply_notices: ApplyNotices = True
    token: str | None = None
    cache_dir: Location | None = None

    def __post_init__(self) -> None:
        if self.apply_notices not in (True, False, "latest"):
            raise Error(f'apply_notices must be True, False or "latest", not {self.apply_notices!r}.')


class Info(NamedTuple):
    location: str
    digest: str
    summary: Summary
    account: Account


def open_source(source: Sources, revision: Revisions = None, options: OpenOptions | None = None) -> "Source":
    from agentnet_wm.dataset.stored import StoredSource
    from agentnet_wm.stores.cache import cache_root

    options = options or OpenOptions()
    if isinstance(opened := _opened(source, revision, options), list):
        return StoredSource(opened, cache_root(options.cache_dir), options.apply_notices).fetched()
    return opened


def open_mixed(source: Sources, revision: Revisions, options: Sequence[OpenOptions]) -> "Source":
    """Any datasets, each with its options. Those of ours that agree on every walk they share are one, as halves are."""
    from agentnet_wm.core.counts import UNKNOWN_DIGEST
    from agentnet_wm.dataset.foreign.source import ForeignSource
    from agentnet_wm.dataset.mixed import MixedSource
    from agentnet_wm.dataset.source import DifferentWalks
    from agentnet_wm.dataset.stored import StoredSource
    from agentnet_wm.stores.cache import cache_root

    places, notices, cache = paired(source, revision), options[0].apply_notices, cache_root(options[0].cache_dir)
    is_shared = len(places) > 1 and all(each is options[0] for each in options)
    every = [open_one(*place, own, is_shared) for place, own in zip(places, options, strict=True)]
    if all(isinstance(each, tuple) for each in every) and options[0].mapping:
        raise Error("These datasets were written by agentnet-wm, so their columns need no mapping.")
    if others := [each for each in every if not isinstance(each, tuple)]:
        with suppress(DifferentWalks):
            if len(others) == len(every):
                return ForeignSource(others, cache)

    def agree(one: View, other: View) -> bool:
        both = (
            {each.log.walks[name].content_digest for each in (one, other)}
            for name in one.log.walks.keys() & other.log.walks
        )
        return all(len(digests - {UNKNOWN_DIGEST}) < 2 for digests in both)

    groups: list[list[tuple[Store, View]] | ForeignDataset] = []
    for each in every:
        fitting = (
            g
            for g in groups
            if isinstance(g, list) and isinstance(each, tuple) and all(agree(each[1], v) for _, v in g)
        )
        if isinstance(each, tuple) and (group := next(fitting, None)):
            group.append(each)
        else:
            groups.append([each] if isinstance(each, tuple) else each)
    for sentence in (each for group in groups if isinstance(group, list) for each in said_since(group, notices)):
        warnings.warn(sentence, WithdrawnLater, stacklevel=3)
    sources = [
        StoredSource(g, cache, notices).fetched() if isinstance(g, list) else ForeignSource([g], cache) for g in groups
    ]
    return MixedSource(sources, notices) if sources[1:] else sources[0]


def read_info(source: Sources, revision: Revisions, options: OpenOptions) -> Info:
    """For a dataset of ours it takes only the log."""
    if not isinstance(opened := _opened(source, revision, options), list):
        return Info(" + ".join(pin.location for pin in opened.pins), opened.digest, opened.summary(), opened.account)
    logs, location = [view.log for _, view in opened], " + ".join(store.location for store, _ in opened)
    return Info(location, revision_digest(str(log.digest) for log in logs), summary_of(*logs), account_of(*logs))


def open_one(
    location: Location, revision: str | None, options: OpenOptions, may_be_unused: bool = False
) -> "tuple[Store, View] | ForeignDataset":
    store = store_to_read(location, options.cache_dir, options.token)
    if (view := store.read(revision)).log:
        if options.mapping and not may_be_unused:
            raise Error(f"{store.location} was written by agentnet-wm, so its columns need no mapping.")
        return store, view
    from agentnet_wm.dataset.foreign.files import files_at
    from agentnet_wm.dataset.foreign.mapping import checked
    from agentnet_wm.dataset.foreign.revision import ForeignDataset
    from agentnet_wm.stores.cache import cache_root

    mapping = checked(options.mapping)
    files, last_round = files_at(store, revision, cache_root(options.cache_dir))
    if not files.data_files():
        raise no_dataset(store, location)
    return ForeignDataset(files, revision, last_round, mapping)


def paired(source: Sources, revision: Revisions) -> list[tuple[Location, str | None]]:
    locations = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not locations:
        raise Error("Expected at least one source, and the list is empty.")
    revisions: list[Any] = list(revision) if isinstance(revision, list | tuple) else [revision] * len(locations)
    if len(revisions) != len(locations) or not all(name is None or isinstance(name, str) for name in revisions):
        raise Error(f'Expected a revision such as "round2", or a list with one for each source; found {revision!r}.')
    return list(zip(locations, revisions, strict=True))


def said_since(opened: Sequence[tuple[Store, View]], apply_notices: ApplyNotices = True) -> Iterator[str]:
    """What a reader of pinned revisions has to be told."""
    if not apply_notices:
        return
    notices, unread = later_notices(opened)
    stored = {name for _, view in opened for name in view.log.stored} if notices else set()
    served = {each.trajectory_id: each for each in notices if each.kind == "withdraw" and each.trajectory_id in stored}
    if served and apply_notices != "latest":
        where = " + ".join(f"{store.location} at {view.log.revision}" for store, view in opened)
        first = next(iter(served.values()))
        yield (
            f"{where} has {many(len(served), 'walk')} that the owner withdrew later, such as {first.trajectory_id!r} "
            f"in {first.revision}: {first.reason[:200]!r}. A pinned revision keeps those rows. To leave them out, open "
            'a revision that has the notices, or in Python pass apply_notices="latest".'
        )
    for location in unread:
        yield (
            f"{location}: some of the log after the pinned revision cannot be read, so a later withdrawal may be "
            "missed. Open the newest revision to see why."
        )


def _opened(source: Sources, revision: Revisions, options: OpenOptions) -> "list[tuple[Store, View]] | ForeignSource":
    every = [open_one(place, name, options) for place, name in paired(source, revision)]
    ours, others = [each for each in every if isinstance(each, tuple)], [e for e in every if not isinstance(e, tuple)]
    if not others:
        for sentence in said_since(ours, options.apply_notices):
            warnings.warn(sentence, WithdrawnLater, stacklevel=4)
        return ours
    if ours:
        raise Error(
            f"{ours[0][0].location} was written by agentnet-wm and {others[0].files.location} was not, so they cannot "
            "be counted as one. Convert the second with `agentnet-wm copy`. For training, `open_dataset` mixes them."
        )
    from agentnet_wm.dataset.foreign.source import ForeignSource

    return ForeignSource(others, others[0].files.cache_dir)
