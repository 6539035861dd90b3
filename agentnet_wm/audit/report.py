"""Auditing one dataset, or the halves of a release together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from agentnet_wm.audit.content import in_several_splits
from agentnet_wm.audit.figures import Figures, figures
from agentnet_wm.audit.sections import sections
from agentnet_wm.core.account import Candidate, Denominators, Status, status_of
from agentnet_wm.core.errors import BatchError, CacheError, Error, whole_number
from agentnet_wm.core.summary import left_out
from agentnet_wm.dataset.opening import OpenOptions, open_source, paired, said_since
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.stored import StoredSource
from agentnet_wm.findings.findings import PRIVATE, UNREAD, Finding, on_reading, unread
from agentnet_wm.findings.inspector import in_candidates
from agentnet_wm.findings.limits import Limits
from agentnet_wm.findings.published import judged, on_screens, sightings_in, with_screens
from agentnet_wm.findings.secrets import masked, matches_in
from agentnet_wm.formats.lists import given_in, read_reviews
from agentnet_wm.formats.options import BatchOptions
from agentnet_wm.pages.document import Points, ReportBlock, Section, as_text
from agentnet_wm.pages.html import render
from agentnet_wm.publishing.gate import check_batch
from agentnet_wm.publishing.preview import BatchSource, is_batch
from agentnet_wm.screens.ocr import INSTALL, can_read
from agentnet_wm.stores.cache import cache_root
from agentnet_wm.stores.locations import Location
from agentnet_wm.tasks.coverage import NextLine, write_next
from agentnet_wm.tasks.task import read_tasks
from agentnet_wm.verify.verification import quick_check

_MOST_ROWS_SCANNED = 100_000  # without being asked to


@dataclass(frozen=True, repr=False)
class Audit:
    """The whole account of a release, as `audit` gives it. `print()` shows the report, and `to_dict()` every figure.

    Attributes:
        sources: Each location, with its revision.
        status: "FAIL" with any fault, "PASS_WITH_LIMITATIONS" with any limitation, and otherwise "PASS".
        faults: Damage, recordings in the wrong split or in several, and findings that stop a publication.
        limitations: What a buyer should know, such as invalid walks or a judge that was never checked.
        walks: The counts `attempted`, `valid`, `invalid`, `empty`, `success`, `partial` and `failure`. None if a log
            is damaged.
        findings: What looks wrong, such as blank screens or likely secrets.
    """

    sources: dict[str, str | None]
    status: Status
    faults: list[str]
    limitations: list[str]
    walks: Denominators | None
    _figures: Figures | None
    findings: list[Finding] = field(default_factory=list)
    _checked: str = ""
    _scanned: str = ""
    _next: Sequence[NextLine] = ()
    """With any secret in it, which the figures hide."""

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as `--json` prints it."""
        every = asdict(self)
        return {name: value for name, value in every.items() if not name.startswith("_")} | (every["_figures"] or {})

    def to_html(self) -> str:
        """One page that needs no other file."""
        return render("audit.html", audit=self, subject=self._subject, sections=self._sections())

    def write_next(self, path: Location) -> None:
        """Write the tasks to collect next to `path`, as CSV if it ends in .csv and otherwise as JSONL."""
        if self._figures is None:
            raise Error("The ledger or the index is damaged, so there is no telling what to collect next.")
        write_next(self._next, Path(path))

    def summary(self) -> str:
        """What the command prints: the status with its reasons, the findings and the main counts."""
        status, *others = self._sections()
        blocks: list[ReportBlock] = [*status.blocks]
        if self.walks:
            blocks.append(f"Walks: {', '.join(f'{name} {count:,}' for name, count in asdict(self.walks).items())}.")
        if self._figures and (shares := [each.start_screen for each in self._figures.leakage]):
            seen, rows = sum(share.count for share in shares), sum(share.of for share in shares)
            blocks.append(f"Val and test rows whose start screen also occurs in train: {seen:,} of {rows:,}.")
        if kinds := Counter(task.kind for task in self._next):
            blocks.append(f"Tasks to collect next: {', '.join(f'{count:,} ({why})' for why, count in kinds.items())}.")
        rest = f"--full prints {len(others) - 1} more sections, such as pass@k and coverage. --html writes a page."
        found = [replace(each, blocks=[*each.blocks, rest]) for each in others[:1]]
        return as_text([Section(f"Audit of {self._subject}", blocks), *found])

    def __str__(self) -> str:
        return as_text([Section(f"Audit of {self._subject}", []), *self._sections()])

    def __repr__(self) -> str:
        return f"<Audit of {self._subject}: {self.status}>"

    @property
    def _subject(self) -> str:
        return " + ".join(f"{place} at {revision}" if revision else place for place, revision in self.sources.items())

    def _sections(self) -> list[Section]:
        verdict = (
            f"{self.status}, because:"
            if self.faults or self.limitations
            else f"{self.status}: no fault and no limitation."
        )
        status = Section(
            "Status",
            [verdict, Points([*(f"Fault: {fault}" for fault in self.faults), *self.limitations]), self._checked],
        )
        if not (self.walks and self._figures):
            return [status]
        found = Points(list(map(str, self.findings))) if self.findings else "None."
        return [status, Section("Findings", [found, self._scanned]), *sections(self.walks, self._figures)]


def audit(
    source: Location | Sequence[Location],
    revision: str | Sequence[str] | None = None,
    *,
    human_verdicts: Location | None = None,
    tasks: Location | None = None,
    cells: Sequence[str] | None = None,
    min_walks: int = 3,
    mapping: Mapping[str, str | None] | None = None,
    **options: Any,
) -> Audit:
    """The whole account of a dataset, of a list of halves, or of a batch that is not published yet.

    Damage gives the status `FAIL`, and is not raised. Of a dataset that this package wrote, it reads the ledger, the
    index, the log and, in a local folder of up to 100,000 rows, the trees. Of anything else it reads every
    screenshot too.

    Args:
        source, revision, mapping: As for `open_dataset`.
        human_verdicts: A CSV or JSONL file with `trajectory_id` and `human_verdict`. It adds to those published.
        tasks: A CSV or JSONL file of the tasks that should be walked, with `recording_id`.
        cells: One or two of the tasks' columns, to make the coverage grid of. The default is application.
        min_walks: A cell with fewer valid walks is thin.
        options: Those of `append` from `allow` on. A batch fails if `append` would refuse it with them. A dataset fails
            on a finding that would stop a publication, unless its log says that this was allowed. With `deep`, every
            tree and screen is read, and with the extra `ocr` also the text on the screens.

    Example:
        report = wm.audit(["me/successes", "me/failures"], revision="round2")
        print(report.status, report.limitations, report.to_dict()["pass_at_k"])
    """
    min_walks, chosen = whole_number("min_walks", min_walks, least=1), BatchOptions.of(options)
    reviews = read_reviews(Path(human_verdicts)) if human_verdicts else {}
    if tasks and Path(tasks).is_dir():
        raise Error(
            f"--tasks takes a file that lists tasks, and {tasks} is a folder. For OSWorld's, pass --task-files."
        )
    if not (listed := read_tasks(Path(tasks)) if tasks else []) and tasks:
        raise Error(f"{tasks} lists no task.")
    first, *others = (place for place, _ in paired(source, revision))
    if not others and is_batch(first, chosen.format):
        if revision or mapping:
            raise Error(f"{first} is not a published dataset, so it takes no --revision and no --map.")
        subject = _batch(first, chosen)
    else:
        chosen.refuse_for_a_dataset(first)
        opening = OpenOptions(mapping=mapping, token=chosen.token, cache_dir=chosen.cache_dir)
        subject = _dataset(source, revision, opening, chosen)
    if (read := subject.source) is None:
        return Audit(subject.names, "FAIL", subject.faults, [], None, None, _checked=subject.checked)

    account = replace(read.account, candidates=[*read.account.candidates, *subject.candidates])
    if human_verdicts and not given_in(reviews).keys() & {walk.trajectory_id for walk in account.published}:
        raise Error(f"{human_verdicts} has no verdict on any walk of this dataset. Its ids should be trajectory ids.")
    account = account.with_reviews(reviews)
    faults, found = list(subject.faults), None
    if subject.rows is not None:
        faults += in_several_splits(read.walks)
        found = figures(read, subject.rows, account, listed, cells, min_walks)
    limitations, to_collect = [*account.limitations(), *subject.limitations], found.collect_next if found else ()
    if private := [finding for finding in subject.findings if finding.name in PRIVATE]:
        found = _hidden(found)
        limitations += (str(each) for each in private if not any(fault.startswith(each.name) for fault in faults))
    faults, limitations = list(map(masked, faults)), list(map(masked, limitations))
    status = status_of(faults, limitations)
    report = Audit(subject.names, status, faults, limitations, account.denominators, found, list(subject.findings))
    return replace(report, _checked=subject.checked, _scanned=subject.scanned, _next=to_collect)


class _Subject(NamedTuple):
    """What is audited, as far as it is sound enough to be read."""

    names: dict[str, str | None]
    checked: str
    faults: list[str]
    source: Source | None = None
    limitations: Sequence[str] = ()
    rows: pa.Table | None = None
    findings: Sequence[Finding] = ()
    scanned: str = ""
    candidates: Sequence[Candidate] = ()
    """Those of a batch, which has no log to hold them."""


def _batch(place: Location, options: BatchOptions) -> _Subject:
    with check_batch(place, options) as checked:
        rows = [row for walk in checked.new if walk.spool for row in walk.spool.rows()]
    source = BatchSource(checked.walks, cache_root(options.cache_dir), rows)
    faults = [*map(str, BatchError(checked.problems).problems), *checked.stops]
    notes = [*left_out(checked.unfinished, checked.unjudged), *checked.notes]
    how = "This batch is not published. It was checked as an append would check it, but against no dataset."
    subject = _Subject({str(place): None}, how, faults, source, notes, source.index, checked.findings)
    return subject._replace(candidates=checked.candidates, scanned=on_reading(checked.screens_read))


def _dataset(
    source: Location | Sequence[Location],
    revision: str | Sequence[str] | None,
    opening: OpenOptions,
    options: BatchOptions,
) -> _Subject:
    limits, deep, progress = Limits.of(options), options.deep, options.progress
    every = [quick_check(place, name, opening.token, opening.cache_dir) for place, name in paired(source, revision)]
    checks = [check for check in every if check]
    checked = "The log's chain, the ledger, the index and each part's size were checked. Use verify to read parts."
    if not checks:
        checked = "Something else wrote this dataset, so it has no log to check its files against."
    faults, opened = [fault for check in checks for fault in check.faults], [c.opened for c in checks if c.opened]
    if len(opened) < len(checks):
        return _Subject({check.location: check.revision for check in checks}, checked, faults)
    if opening.mapping or len(checks) < len(every):
        read = open_source(source, revision, opening)
    else:
        read = StoredSource(opened, cache_root(opening.cache_dir))
    offline = [f"{check.location} is out of reach, so its parts were not checked." for check in checks if check.offline]
    subject = _Subject(
        {pin.location: pin.revision for pin in read.pins}, checked, faults, read, [*offline, *said_since(opened)]
    )
    if not all(check.tables_are_sound for check in checks):
        return subject
    index = read.examiner.examined(read.index, progress=progress)
    # A limit is only as good as what was read for it.
    screens = not faults and (deep or limits.asks_for("blank-screens"))
    needs_trees = deep or limits.public or limits.asks_for("secrets", "personal-data", "unreadable-trees")
    is_quick = len(index) <= _MOST_ROWS_SCANNED and all(Path(pin.location).is_dir() for pin in read.pins)
    trees = not faults and (needs_trees or is_quick)
    walks = [walk for walk in read.walks if not walk.withdrawn]
    try:
        sightings = sightings_in(read, walks, index, trees, screens, progress)
        if has_read := limits.wants_screens_read and can_read() and not faults:
            sightings += on_screens(read, index, sightings, options)
    except CacheError:
        raise
    except Error as error:
        faults, trees, screens, has_read = [*faults, str(error)], False, False, False
        sightings = sightings_in(read, walks, index, trees, screens, progress)
    if not has_read and (limits.public or limits.asks_for(UNREAD)):
        sightings += unread(with_screens(index))
    limits = replace(limits, public=limits.public or any(view.public for _, view in opened))
    findings, stops = judged([*sightings, *in_candidates(read.account.candidates)], walks, read.account, limits)
    now = "This audit read it." if has_read else "This audit did not read it."
    left = ["Trees were not read."] * (not trees)
    left += ["Only a wholly black or white screen was seen as blank."] * (not screens)
    left += ["--deep reads every tree and screen."] * (not deep) + [f"That needs the extra: {INSTALL}."] * (
        not can_read()
    )
    scanned = " ".join([read.account.on_screens, now, *left])
    return subject._replace(faults=[*faults, *stops], rows=index, findings=findings, scanned=scanned)


def _hidden(value: Any) -> Any:
    """A text with a likely secret is hidden whole, as a key's id often stands beside the key."""
    if isinstance(value, str):
        return "(hidden)" if any(match.finding == "secrets" for match in matches_in(value)) else masked(value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{each.name: _hidden(getattr(value, each.name)) for each in fields(value)})
    if isinstance(value, dict):
        return {_hidden(key): _hidden(inner) for key, inner in value.items()}
    return type(value)(map(_hidden, value)) if type(value) in (list, tuple) else value
