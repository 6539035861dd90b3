"""Results, as the terminal shows them."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click
from tabulate import tabulate

from agentnet_wm.core.account import UNKNOWN_ATTEMPTS, Account
from agentnet_wm.core.summary import Summary, byte_size, count_tables, left_out
from agentnet_wm.core.text import for_terminal, many

if TYPE_CHECKING:
    from agentnet_wm.core.account import Account
    from agentnet_wm.findings.findings import Finding
    from agentnet_wm.publishing.commit import AppendResult
    from agentnet_wm.publishing.copy import CopyResult
    from agentnet_wm.publishing.redact import RedactResult
    from agentnet_wm.tasks.task import TaskHistory
    from agentnet_wm.verify.verification import Verification


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(for_terminal(line), err=err)


@contextmanager
def warnings_as_notes(err: bool = False) -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="default", category=UserWarning) as caught:
        yield
    say(*(f"Note: {warning.message}" for warning in caught), err=err)


def show_summary(location: str, digest: str, summary: Summary, account: Account) -> None:
    walks = account.denominators
    say(
        f"{location} at {summary.revision}",
        f"Digest: {digest}",
        f"Stores the transitions of: {', '.join(summary.outcomes)}",
    )
    say(
        f"Walks: {walks.valid:,} valid ({walks.empty:,} empty), {walks.invalid:,} invalid (unjudged or withdrawn)",
        f"Status: {account.status}{'' if account.status == 'PASS' else ' (`audit` gives the reasons)'}",
    )
    if not account.attempts_known:
        say(UNKNOWN_ATTEMPTS)
    _show_tables(summary.tables("simple", for_terminal))
    if summary.notices:
        _show_tables(
            ["The numbers are as published, before these notices.", summary.notice_table("simple", for_terminal)]
        )


def show_append(results: Sequence["AppendResult"], dry_run: bool = False, tables: bool = False) -> None:
    """Of one batch, in each of its destinations."""
    for result in results:
        total = result.counts.total
        if result.round:
            say(
                f"{'Would add' if dry_run else 'Added'} round{result.round} to {result.location}: "
                f"{total.main:,} main and {total.branch:,} branch transitions from {many(total.stored, 'walk')}."
            )
        else:
            at = f", which is at {result.revision}" if result.revision else ""
            say(f"No new walks for {result.location}{at}.")
        if result.card_changed and not result.round:
            say(f"The card's prose {'would be' if dry_run else 'was'} updated.")
        if elsewhere := total.attempted - total.stored:
            say(f"In the ledger only, as their outcome is not stored here: {many(elsewhere, 'walk')}.")
        if result.skipped:
            say(f"Already published, and skipped: {many(len(result.skipped), 'walk')}.")
    show_left_out(last := results[-1])
    if last.round and tables:
        _show_tables(count_tables(last.counts, "simple", for_terminal))
    if last.findings or any(result.round for result in results):
        _show_findings(last.findings, last.screens_read)


def show_left_out(result: "AppendResult") -> None:
    say(*left_out(result.unfinished, result.unjudged), *(f"Note: {note}" for note in result.notes))


def show_failed(failed: Sequence["TaskHistory"]) -> None:
    if not failed:
        say("No task failed to walk.")
    for pool, of_pool in groupby(failed, lambda history: history.task.fields.pool):
        say(f"Failed to walk, to rejoin pool {pool}:" if pool else "Failed to walk, from no recorded pool:")
        say(*(f"  {history.task.recording_id}  ({history.last_failure})" for history in of_pool))


def _show_findings(findings: Iterable["Finding"], screens_read: bool) -> None:
    from agentnet_wm.findings.findings import on_reading

    say("", *([f"Warning: {finding}" for finding in findings] or ["No findings."]), on_reading(screens_read))


def show_copy(result: "CopyResult") -> None:
    if result.added:
        which = result.added[0] + f" through {result.added[-1]}" * (len(result.added) > 1)
        say(f"{'Converted' if result.converted else 'Copied'} {which} to {result.location}.")
    else:
        say(f"{result.location} is up to date, at {result.revision}.")
    if result.erased:
        say(f"Erased, and still counted: {', '.join(result.erased)}.")
    say(*(f"Note: {note}" for note in result.notes))
    if result.added:
        _show_findings(result.findings, result.screens_read)


def show_redaction(result: "RedactResult") -> None:
    say(f"Wrote {many(result.walks, 'walk')} to {result.location}, and redacted {len(result.redacted):,} of them.")
    for name, counts in result.redacted.items():
        say(f"  {name}: {', '.join(f'{kind} ({count})' for kind, count in counts.items())}")
    say(*(f"Note: {note}" for note in result.notes))
    say("Names, faces and text in photographs are not found. Look at the screens with `agentnet-wm view`.")


def show_notices(revisions: dict[str, str | None]) -> None:
    for location, revision in revisions.items():
        say(f"Added {revision} to {location}." if revision else f"{location} says so already.")


def show_agreement(account: "Account") -> None:
    say(
        *(
            f"The judge ({judge.judge_version or 'version unknown'}) agrees on {judge.agreement}."
            for judge in account.judges
        )
    )
    for walk, said in account.disputed.items():
        say(f"Left out, as the reviewers disagree: {walk} ({'; '.join(map(': '.join, said.items()))}).")


def show_verification(result: "Verification") -> None:
    say(*(f"Fault: {fault}" for fault in result.faults), *(f"Note: {note}" for note in result.notes))
    checked = many(result.files, "file") + (f" and {many(result.screens, 'screen')}" if result.screens else "")
    verdict = "is sound" if result.ok else f"has {many(len(result.faults), 'fault')}"
    say(f"{result.location} {verdict}" + (f" at {result.revision}. Checked {checked}." if result.revision else "."))


def show_cache(root: Path, kinds: list[tuple[str, int, str]]) -> None:
    say(f"{root} holds {byte_size(sum(size for _, size, _ in kinds))}")
    rows = [(kind, byte_size(size), holds) for kind, size, holds in kinds]
    _show_tables([tabulate(rows, ("Kind", "Size", "Holds"), colalign=("left", "right", "left"))])


def _show_tables(tables: list[str]) -> None:
    for table in tables:
        click.echo(f"\n{table}")
