"""An audit's figures in words, tables and charts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple

from agentnet_wm.audit.figures import Figures
from agentnet_wm.core.account import ACCEPTED, Denominators, JudgeError
from agentnet_wm.core.counts import NOT_RECORDED_TEXT, Rate, rate
from agentnet_wm.core.labels import VERDICTS
from agentnet_wm.core.text import many
from agentnet_wm.formats.candidates import CANDIDATES
from agentnet_wm.pages.document import Chart, Grid, Points, ReportBlock, Section, Table, histogram, shown
from agentnet_wm.tasks.coverage import NEXT_KINDS

_COUNTS = ("Attempted", "Valid", "Invalid", "Empty", "Success", "Partial", "Failure")
_ELSEWHERE = "stored elsewhere"
_Blocks = Iterator[ReportBlock]


def sections(total: Denominators, found: Figures) -> list[Section]:
    parts = {
        "Denominators": _denominators(total, found),
        "pass@k": _passes(found),
        "Rollbacks": _rollbacks(found),
        "Rollback against restart": _equal_budgets(found),
        "Failures": _failures(found),
        "Branch yield": _branch_yield(found),
        "Environment": _environment(found),
        "Judge error": _judges(found),
        "Notices": _notices(total, found),
        "Leakage": _leakage(found),
        "Breadth": _breadth(found),
        "Depth": _depth(found),
        "Pre-simplified tasks": _pre_simplified(found),
        "Task candidates": _candidates(found),
        "Coverage": _coverage(found),
        "Collect next": _collect_next(found),
    }
    return [Section(title, list(blocks)) for title, blocks in parts.items()]


def charts(found: Figures) -> dict[str, Chart]:
    outcomes = {name: [getattr(each, name) for each in found.rounds.values()] for name in (*VERDICTS, "invalid")}
    new = found.breadth.new_screens
    return {
        "outcomes": Chart("Outcomes per round", list(found.rounds), outcomes),
        "depth": histogram(
            "Walks by their number of main steps", {each.outcome: each.steps for each in found.depth[:-1]}
        ),
        "failures": histogram("Failures by their first deviating step", {"failure": found.failures.deviation_steps}),
        "screens": Chart("New screens per round", list(new), {"new screens": list(new.values())}),
    }


def agreement(judges: Iterable[JudgeError], disputed: Mapping[str, Mapping[str, str]]) -> _Blocks:
    for judge in judges:
        who = f"Judge version {judge.judge_version}" if judge.judge_version else "The judge, with no version recorded,"
        yield f"{who} agrees on {judge.agreement.with_interval}."
        rows = [(verdict, *humans.values()) for verdict, humans in judge.confusion.items()]
        yield Table(("Judge said", *(f"Human: {verdict}" for verdict in VERDICTS)), rows)
    said = [(walk, "; ".join(f"{who}: {verdict}" for who, verdict in each.items())) for walk, each in disputed.items()]
    yield Table(("Left out, as the reviewers disagree", "Their verdicts"), said, labels=2, whole=True)


def _denominators(total: Denominators, found: Figures) -> _Blocks:
    yield Table(
        ("Round", *_COUNTS),
        [(name, *astuple(each)) for name, each in {**found.rounds, "all": total}.items()],
        whole=True,
    )
    yield f"Success among valid walks: {_or(found.success, 'no walk is valid')}."
    yield charts(found)["outcomes"]
    yield _counted("Invalid because", found.invalid_reasons)
    if found.empty_walks:
        yield "An empty walk has a verdict and no action. It scores 0, and counts as a failure."
        yield Table(("Empty walk",), [(name,) for name in found.empty_walks])


def _passes(found: Figures) -> _Blocks:
    yield "The bounds count the invalid walks as failures and as successes, over the tasks with k walks of any kind."
    rows = [
        (
            group.walker_version,
            group.hinted,
            at.k,
            "-" if at.value is None else f"{at.value:.3f}",
            at.tasks,
            f"{at.nulls_as_failures:.3f} to {at.nulls_as_successes:.3f}",
            at.tasks_with_nulls,
        )
        for group in found.pass_at_k
        for at in group.at
    ]
    yield Table(("Walker", "Hinted", "k", "pass@k", "Tasks", "Bounds", "Tasks in bounds"), rows, labels=2, whole=True)
    if any(group.only_failures_retried for group in found.pass_at_k):
        yield "Only failures were retried where the table below says so. pass@k is biased there: go by first attempts."
    firsts = [
        (group.walker_version, group.hinted, group.only_failures_retried, _or(group.first_attempt, "-"))
        for group in found.pass_at_k
    ]
    yield Table(("Walker", "Hinted", "Only failures retried", "First-attempt success"), firsts, labels=3, whole=True)


def _rollbacks(found: Figures) -> _Blocks:
    rollbacks = found.rollbacks
    if not (rollbacks.recorded.count or rollbacks.by_walk):
        yield NOT_RECORDED_TEXT
        return
    yield Points([
        f"Valid walks that say whether they rolled back: {rollbacks.recorded}",
        f"Success with no rollback: {_or(rollbacks.success_with_none, 'no such walk')}",
        f"Success with any: {_or(rollbacks.success_with_any, 'no such walk')}",
    ])  # fmt: skip
    rows = [
        (name, ", ".join(f"{back['from_step']} to {back['to_step']}" for back in backs), len(backs))
        for name, backs in rollbacks.by_walk.items()
    ]
    yield Table(("Walk", "From step, to step", "Rollbacks"), rows, labels=2)


def _equal_budgets(found: Figures) -> _Blocks:
    both = found.equal_budgets
    if not both.rollback_tasks:
        yield "No valid walk was allowed to roll back."
        return
    yield (
        "Tasks solved within a budget of main actions, summed over a task's attempts. "
        f"Tasks walked with rollback: {both.rollback_tasks:,}; by restarting: {both.restart_tasks:,}; "
        f"both ways: {both.tasks_in_both:,}."
    )
    ways = [
        (at.actions, way, each) for at in both.at for way, each in (("rollback", at.rollback), ("restart", at.restart))
    ]
    rows = [(actions, way, _or(each.solved, "-"), _interval(each.solved), each.unknown) for actions, way, each in ways]
    yield Table(("Actions", "With", "Solved", "95% interval", "Unknown"), rows, labels=2, whole=True)
    if any(each.unknown for _, _, each in ways):
        yield "An unknown task stopped unsolved with actions left. It is left out, so the share beside it may be high."
    if both.walks_without_budget:
        yield (
            f"No budget is recorded for {many(both.walks_without_budget, 'valid walk')}. "
            "Such a walk counts as allowed to roll back only if it did."
        )


def _failures(found: Figures) -> _Blocks:
    failures = found.failures
    yield f"Partial or failed: {many(failures.walks, 'walk')}."
    if not failures.walks:
        return
    if quartiles := failures.deviation_quartiles:
        over = many(len(failures.deviation_steps), "walk")
        yield f"Quartiles of the first deviating step: {', '.join(f'{step:g}' for step in quartiles)}, over {over}."
    else:
        yield f"First deviating step: {NOT_RECORDED_TEXT}."
    yield charts(found)["failures"]
    unclassed = failures.walks - sum((failures.classes or {}).values())
    yield _counted(
        "Class", failures.classes and failures.classes | ({NOT_RECORDED_TEXT: unclassed} if unclassed else {})
    )
    yield _counted("Condition left unmet", failures.residuals)


def _branch_yield(found: Figures) -> _Blocks:
    rows = [
        (
            each.proposer,
            each.recorded,
            each.proposed,
            f"{(each.recorded_of_proposed or 0) / each.proposed:.1%}" if each.proposed else None,
        )
        for each in found.branch_yield
    ]
    yield Table(("Proposer", "Recorded", "Proposed", "Yield"), rows) if rows else "No walk has branches."
    if any(each.recorded_of_proposed not in (None, each.recorded) for each in found.branch_yield):
        yield "The yield is over the walks that say how many were proposed."


def _environment(found: Figures) -> _Blocks:
    several = found.environment.tasks_under_several
    yield Points([
        f"Walks with a hash: {found.environment.hashed if found.environment.hashed.count else NOT_RECORDED_TEXT}",
        f"Verified: {shown(found.environment.verified)}",
        f"Tasks seen under several hashes: {shown(None if several is None else len(several))}",
    ])  # fmt: skip
    yield Table(("Task", "Hashes"), [(task, len(hashes)) for task, hashes in (several or {}).items()])


def _judges(found: Figures) -> _Blocks:
    if not found.judges:
        yield f"{NOT_RECORDED_TEXT}: it is measured against human verdicts, which --human-verdicts takes."
    yield from agreement(found.judges, found.disputed)
    unused = [(name,) for name in found.unused_human_verdicts]
    yield Table(("Left out, as the ledger has no judged walk of this id",), unused)


def _notices(total: Denominators, found: Figures) -> _Blocks:
    if not found.notices:
        yield "No walk has been withdrawn or corrected."
        return
    rows = [(each.revision, each.trajectory_id, each.effect, each.reason) for each in found.notices]
    yield Table(("Notice", "Walk", "Change", "Reason"), rows, labels=4)
    both = [
        ("with notices", *astuple(total), found.success),
        ("without", *astuple(found.walks_without_notices), found.success_without_notices),
    ]
    yield Table(("", *_COUNTS, "Success rate"), both)


def _leakage(found: Figures) -> _Blocks:
    if found.kept_splits:
        yield f"Recordings that keep a split of their own, where the rule would give another: {found.kept_splits:,}."
    yield (
        "Rows whose start screen also occurs in train. No row is moved."
        if found.leakage
        else "No val or test row is stored here."
    )
    rows = [
        (each.split, each.role, each.start_screen, each.screen_and_action, each.any_screen) for each in found.leakage
    ]
    yield Table(("Split", "Rows", "As a start", "With the same action", "As a start or an outcome"), rows, labels=2)
    yield from _elsewhere(found, "This leaves out")


def _breadth(found: Figures) -> _Blocks:
    breadth = found.breadth
    yield Points([
        f"Tasks: {breadth.tasks:,}, from {many(breadth.recordings, 'recording')}",
        f"Distinct screens: {shown(breadth.screens or 'none stored here')}",
        f"Cells of (application, action kind, target role): {shown(breadth.cells or 'none stored here')}",
    ])  # fmt: skip
    yield Table(("Round", "New screens"), list(breadth.new_screens.items()), whole=True)
    yield charts(found)["screens"]
    yield _counted("Behaviour tag", breadth.behaviours)
    yield from _elsewhere(found, "Screens and cells leave out")


def _depth(found: Figures) -> _Blocks:
    rows = [
        (
            each.outcome,
            each.walks,
            each.mean,
            each.median,
            each.p90,
            *(
                (each.steps_that_changed, each.screens_per_walk, f"{each.screens_per_step:.2f}")
                if each.stored
                else (_ELSEWHERE if any(each.steps) else "-", "-", "-")
            ),
        )
        for each in found.depth
    ]
    headers = ("Outcome", "Walks", "Mean steps", "Median", "p90", "Steps that changed", "Screens/walk", "Screens/step")
    yield Table(headers, rows) if rows else "No walk is valid."
    yield charts(found)["depth"]
    yield from _elsewhere(found, "The last three columns leave out")


def _pre_simplified(found: Figures) -> _Blocks:
    suspected = sum(not each.confirmed for each in found.pre_simplified)
    yield Points(
        [f"Confirmed, of the walks that say: {found.solved_at_setup}", f"Suspected: {many(suspected, 'walk')}"]
    )
    yield Table(("Walk", "Why"), [(each.trajectory_id, each.reason) for each in found.pre_simplified], labels=2)
    yield from _elsewhere(found, "Whether a success changed nothing cannot be told for")


def _candidates(found: Figures) -> _Blocks:
    if (reviews := found.candidates) is None:
        yield f"{NOT_RECORDED_TEXT}: they come from a batch's {CANDIDATES}."
        return
    origins = reviews.by_origin
    yield Points([
        f"Candidates reviewed: {reviews.candidates:,} ({origins['pool']:,} from the pool, {origins['model']:,} from a "
        "model). Each version of a task is one.",
        f"Tasks reviewed: {reviews.tasks:,}",
        f"Tasks accepted: {rate(reviews.accepted, reviews.tasks)}",
        f"Accepted only after a rebuild: {reviews.accepted_after_rebuild:,}",
        f"Given up: {reviews.given_up:,}",
    ])  # fmt: skip
    yield Table(("Verdict", "Candidates"), [(ACCEPTED, reviews.accepted_candidates), *reviews.rejected.items()])


def _coverage(found: Figures) -> _Blocks:
    coverage = found.coverage
    if coverage.listed:
        yield f"The list has {many(coverage.listed, 'task')}. The ledger has {coverage.unlisted:,} that it lacks."
    else:
        yield "With no task list (--tasks), these are the ledger's own tasks, and those never drawn are not known."
    lacking = [cell for cell in coverage.cells if cell.state != "covered"]
    yield f"Cells below {many(coverage.min_walks, 'valid walk')}: {len(lacking):,} of {len(coverage.cells):,}."
    places = {
        (shown(cell.key[0]), shown(cell.key[-1]) if cell.key[1:] else ""): (cell.state, f"{cell.valid_walks:,}")
        for cell in coverage.cells
    }
    yield Grid(f"Valid walks by {' and '.join(coverage.columns)}", places)
    rows = [
        (*cell.key, cell.state, cell.tasks, cell.never_drawn, cell.always_invalid, cell.valid_walks) for cell in lacking
    ]
    yield Table(
        (*coverage.columns, "State", "Tasks", "Never drawn", "Always invalid", "Valid walks"),
        rows,
        labels=len(coverage.columns) + 1,
    )


def _collect_next(found: Figures) -> _Blocks:
    for kind in NEXT_KINDS:
        rows = [(task.recording_id, task.pool, task.reason) for task in found.collect_next if task.kind == kind]
        unknown = kind == "never drawn" and not found.coverage.listed
        yield f"{kind.capitalize()}: {'not known with no task list' if unknown else many(len(rows), 'task')}."
        yield Table(("Recording", "Pool", "Why"), rows, labels=3)


def _elsewhere(found: Figures, opening: str) -> _Blocks:
    if found.stored_elsewhere:
        yield f"{opening} {many(found.stored_elsewhere, 'walk')} {_ELSEWHERE}. --also reads the other half."


def _counted(what: str, walks: Mapping[str, int] | None) -> ReportBlock:
    return f"{what}: {NOT_RECORDED_TEXT}." if walks is None else Table((what, "Walks"), list(walks.items()))


def _interval(share: Rate) -> str:
    return f"{share.interval[0]:.1%} to {share.interval[1]:.1%}" if share.interval else "-"


def _or(share: Rate, otherwise: str) -> str:
    return str(share) if share.of else otherwise
