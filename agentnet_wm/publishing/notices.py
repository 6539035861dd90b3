"""Withdrawals, corrections and human verdicts. Each is a new entry in the log, and changes no earlier file."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from agentnet_wm.core.account import Reviews, corrected, withdrawn
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import OUTCOMES, Verdict
from agentnet_wm.formats.lists import given_in, read_reviews
from agentnet_wm.publishing.card import check_card, generated_files
from agentnet_wm.publishing.destination import stored_outcomes
from agentnet_wm.stores.locations import Location, store_at
from agentnet_wm.stores.log import Amendment, Entry, Kind, Log, account_of
from agentnet_wm.stores.store import Store, View, until_won

_MAX_REASON = 2000

_Draft = Callable[[Log], Entry | None]
"""Gives the next entry, or None if the log says all of it already."""


def withdraw(
    source: Location | Sequence[Location], ids: str | Iterable[str], *, reason: str, token: str | None = None
) -> dict[str, str | None]:
    """Withdraw walks for good, by appending a notice. Readers then leave their transitions out.

    It erases nothing: earlier revisions and stock readers still have the rows. Repeating it is harmless.

    Args:
        source: A folder, `hf://datasets/org/name` or `s3://bucket/prefix`; or a list of them, such as two halves.
        ids: The `trajectory_id` of one walk, or of several.
        reason: Why. The card shows it.
        token: For the Hub. The default is that of `hf auth login` or HF_TOKEN.

    Returns:
        For each location the notice's revision, or None if there was nothing left to say.

    Example:
        wm.withdraw("hf://datasets/me/walks", ["gimp-12df-a1"], reason="It shows an address.")
    """
    names = tuple(dict.fromkeys([ids] if isinstance(ids, str) else ids))
    return _publish(
        source, names, partial(_amendment, Amendment(trajectory_ids=names, reason=checked_reason(reason))), token
    )


def correct(
    source: Location | Sequence[Location], trajectory_id: str, *, outcome: str, reason: str, token: str | None = None
) -> dict[str, str | None]:
    """Give a walk another verdict, by appending a notice. Its rows stay in the half they are in.

    Args:
        source, reason, token: As for `withdraw`.
        trajectory_id: The walk.
        outcome: "success", "partial", "failure" or "unjudged".

    Returns:
        For each location the notice's revision, or None if the walk has that verdict already.

    Example:
        wm.correct("hf://datasets/me/walks", "gimp-12df-a1", outcome="failure", reason="Nothing was saved.")
    """
    if outcome not in OUTCOMES:
        raise Error(f"Expected an outcome among {', '.join(OUTCOMES)}; found {outcome!r}.")
    amendment = Amendment(trajectory_ids=(trajectory_id,), reason=checked_reason(reason), outcome=outcome)
    return _publish(source, [trajectory_id], partial(_amendment, amendment), token)


def publish_verdicts(
    source: Location | Sequence[Location], file: Location, *, token: str | None = None
) -> dict[str, str | None]:
    """Publish a file of human verdicts, so that the card states how often the judge agrees.

    It changes no walk's verdict: `correct` does that. Each reviewer's last verdict on a walk stands, and a blank one
    takes it back. A walk on which reviewers disagree is counted apart.

    Args:
        source, token: As for `withdraw`.
        file: CSV or JSONL with `trajectory_id` and `human_verdict`, which is "success", "partial" or "failure".
            A column `reviewer` says whose they are, and is published. Without it, each file name is one reviewer.

    Returns:
        For each location the notice's revision, or None if it has all these verdicts already.
    """
    reviews = read_reviews(Path(file))
    return _publish(source, given_in(reviews), partial(_verdicts, reviews), token)


def checked_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= _MAX_REASON:
        raise Error(f"A notice needs a reason, of at most {_MAX_REASON:,} characters. The card will show it.")
    return reason.strip().encode(errors="replace").decode()


def _publish(
    source: Location | Sequence[Location], names: Collection[str], draft: _Draft, token: str | None
) -> dict[str, str | None]:
    places = [source] if isinstance(source, str | os.PathLike) else source
    stores = [store_at(place, token=token) for place in places]
    views = [_view(store, names) for store in stores]  # every one is checked before any is changed
    for store, view in zip(stores, views, strict=True):
        store.prepare(view, public=False)
    return {store.location: until_won(partial(_commit, store, names, draft), store.location) for store in stores}


def _view(store: Store, names: Collection[str]) -> View:
    view = store.read_for_writing()
    if not view.log:
        raise Error(f"There is no agentnet-wm dataset at {store.location}. For the Hub, write hf://datasets/org/name.")
    if unknown := [name for name in names if name not in view.log.walks]:
        raise Error(f"{store.location} has no walk with the trajectory_id {', '.join(map(repr, unknown))}.")
    stored_outcomes(view.log, None, store.location)
    check_card(view.card)
    return view


def _commit(store: Store, names: Collection[str], draft: _Draft) -> str | None:
    view, renders = _view(store, names), partial(generated_files, store.repo_id)
    store.finish(view, renders)
    if (entry := draft(view.log)) is None:
        return None
    store.commit(view, view.log.extended(entry), {}, renders)
    return entry.name


def _verdicts(reviews: Reviews, log: Log) -> Entry | None:
    held, new = account_of(log).reviews, dict[str, dict[str, Verdict | None]]()
    for reviewer, verdicts in reviews.items():
        for walk in sorted(verdicts):
            if verdicts[walk] != held.get(walk, {}).get(reviewer):
                new.setdefault(reviewer, {})[walk] = verdicts[walk]
    return log.next_entry("verdicts", log.outcomes, reviews=new) if new else None


def _amendment(amendment: Amendment, log: Log) -> Entry | None:
    if amendment.outcome:
        verdicts = {name: walk.outcome for name, walk in log.walks.items()} | corrected(log.notices)
        said = {name for name, outcome in verdicts.items() if outcome == amendment.outcome}
    else:
        said = withdrawn(log.notices)
    if not (names := tuple(name for name in amendment.trajectory_ids if name not in said)):
        return None
    kind: Kind = "correct" if amendment.outcome else "withdraw"
    return log.next_entry(kind, log.outcomes, amendment=amendment.model_copy(update={"trajectory_ids": names}))
