"""Where a batch is to go, and what that dataset allows of its next round: the outcomes, encoding and number."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import OUTCOMES, Encoding, Outcome
from agentnet_wm.core.splits import SPLIT_RULE
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.formats.walks import Walk
from agentnet_wm.publishing.card import check_card, default_prose, generated_files, half_storing, overlaid, read_prose
from agentnet_wm.stores.locations import Location, store_at
from agentnet_wm.stores.log import FORMAT, Amendment, Log, Prose
from agentnet_wm.stores.store import CARD, Store, View


class Converted(NamedTuple):
    """What the log says of a round that comes from someone else's dataset."""

    converted_from: str
    erasure: Amendment | None
    redacted: int | None


@dataclass(frozen=True, eq=False)
class Destination:
    """`append` describes most."""

    store: Store
    outcomes: tuple[Outcome, ...] | None = None
    prose: Prose | None = None
    """What to change of the owner's part of the card."""
    round: int | None = None
    dry_run: bool = False
    converted: Converted | None = None
    """Such a round is made even if it has no walk."""

    def check_plan(self, view: View, encoding: Encoding, options: BatchOptions) -> None:
        """Before any work, raise if a commit would be refused."""
        log, outcomes = view.log, self.outcomes_in(view)
        check_encoding(log, options.encoding, self.store.location)
        if self.round is not None and not 1 <= self.round <= (following := len(log.rounds) + 1):
            raise Error(
                f"The next round of {self.store.location} is {following}, so this batch cannot be round {self.round}."
            )

        def likely_card() -> str:
            entry = log.next_entry("round", outcomes, encoding=encoding, prose=self.prose_after(log))
            return generated_files(self.store.repo_id, log.extended(entry), view.card)[CARD]

        self.store.check_plan(view, likely_card, options.public)

    def check_round(self, log: Log, trajectory_ids: Collection[str]) -> None:
        """If the round that was named exists, the batch must be that round."""
        if self.round is not None and self.round <= len(log.rounds):
            earlier = {walk.trajectory_id for entry in log.rounds[: self.round - 1] for walk in entry.walks}
            if set(trajectory_ids) - earlier != {walk.trajectory_id for walk in log.rounds[self.round - 1].walks}:
                following = len(log.rounds) + 1
                raise Error(
                    f"Round {self.round} of {self.store.location} holds another batch. The next round is {following}."
                )

    def outcomes_in(self, view: View) -> tuple[Outcome, ...]:
        check_card(view.card)
        return stored_outcomes(view.log, self.outcomes, self.store.location)

    def stores(self, walk: Walk, log: Log) -> bool:
        is_wanted = walk.outcome in stored_outcomes(log, self.outcomes, self.store.location)
        return is_wanted and walk.trajectory_id not in log.walks and not self.dry_run

    def prose_after(self, log: Log) -> Prose:
        return overlaid(log.prose or default_prose(), self.prose)


def destination_at(
    dest: Location,
    options: BatchOptions,
    outcomes: str | Iterable[str] | None = None,
    card: Location | None = None,
    round: int | None = None,
    dry_run: bool = False,
) -> Destination:
    stored = parse_outcomes(outcomes)
    prose = None if card is None else read_prose(Path(card), half=half_storing(stored))
    return Destination(store_at(dest, options.cache_dir, options.token), stored, prose, round, dry_run)


def is_public(store: Store, view: View, options: BatchOptions) -> bool:
    return view.public or (options.public and bool(store.repo_id))


def parse_outcomes(given: str | Iterable[str] | None) -> tuple[Outcome, ...] | None:
    if given is None:
        return None
    names = {name.strip().lower() for name in (given.split(",") if isinstance(given, str) else given)} - {""}
    if not names or not names <= set(OUTCOMES):
        found = ", ".join(sorted(names - set(OUTCOMES))) or "none"
        raise Error(f"Expected outcomes among {', '.join(OUTCOMES)}; found {found}.")
    return tuple(outcome for outcome in OUTCOMES if outcome in names)


def stored_outcomes(log: Log, asked: tuple[Outcome, ...] | None, location: str) -> tuple[Outcome, ...]:
    """The outcomes that the next round stores. Refuses a dataset that this writer cannot continue."""
    if not log:
        return asked or OUTCOMES
    if log.entries[-1].format > FORMAT or log.entries[-1].split_rule != SPLIT_RULE:
        raise Error(f"{location} was written in a newer format than this version can add to. Upgrade agentnet-wm.")
    if asked and can_become(log, asked):
        return asked
    if asked not in (None, log.outcomes):
        raise Error(
            f"{location} stores {','.join(log.outcomes)}, which was fixed when it was created; "
            f"this append asks for {','.join(asked or ())}. Leave out --outcomes, or choose another destination."
        )
    return log.outcomes


def can_become(log: Log, outcomes: tuple[Outcome, ...]) -> bool:
    """A converted dataset never said what it stores, so it can become any half that all its walks fit in."""
    fits = all(walk.outcome in outcomes for walk in log.walks.values())
    return outcomes == log.outcomes or (bool(log.converted) and log.outcomes == OUTCOMES and fits)


def one_encoding(seen: Mapping[Destination, View], asked: Encoding | None) -> Encoding:
    """A half that does not exist yet follows the other."""
    held = {view.log.encoding: to.store.location for to, view in seen.items() if view.log}
    if len(held) > 1:
        raise Error(
            f"{held['png']} has the encoding png and {held['tiles']} has tiles, but both halves need the same. "
            "Replace one with the result of `agentnet-wm copy --encoding`."
        )
    return asked or next(iter(held), "png")


def check_encoding(log: Log, encoding: Encoding | None, location: str) -> None:
    if log and encoding not in (None, log.encoding):
        raise Error(
            f"{location} has the encoding {log.encoding}, which was fixed when it was created, and not {encoding}. "
            f"Leave out --encoding, or make a new dataset with `agentnet-wm copy --encoding {encoding}`."
        )
