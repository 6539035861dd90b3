"""Lists that people keep, such as their verdicts on walks: JSONL, JSON, a spreadsheet's CSV, or one id a line."""

import csv
import hashlib
import io
import os
import re
import reprlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from agentnet_wm.core.account import Reviews
from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import BatchError, Problem
from agentnet_wm.core.labels import Verdict
from agentnet_wm.core.splits import normal_key
from agentnet_wm.core.text import from_spreadsheet
from agentnet_wm.formats.files import Json, json_lines, json_object, numbered_lines, plain_key, text_of
from agentnet_wm.formats.walks import Origin

_Entries = Iterator[tuple[Origin, Json]]

# A list that was pasted from a chat has a fence as its first and last lines.
_FENCE = re.compile(r"\A(\s*)(?:```+|~~~+)\w*|(?<=[\r\n])(?:```+|~~~+)\s*\Z")
REVIEWER = "reviewer"
_IDS = ("trajectory_id", "walk_id", "walk", "id")
# The first group that the file has counts. `judged_outcome` is in neither: it would agree with itself.
_COLUMNS = (("human_verdict", "human_outcome", "human_label", "human"), ("verdict", "outcome", "label"))
_WORDS: dict[Verdict, str] = {
    "success": "success successful succeeded pass passed yes true 1 1.0",
    "partial": "partial partial_success",
    "failure": "failure fail failed no false 0 0.0",
}
_VERDICTS = {word: verdict for verdict, words in _WORDS.items() for word in words.split()}


def entries_in(path: Path, ids: Sequence[str], problems: list[Problem]) -> _Entries:
    """`ids` are the names that the column of ids may have, the usual one first."""
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        problems.append(Problem(path.name, None, "this is a workbook. Save the list as CSV, in UTF-8."))
    elif (text := text_of(path, path.name, problems)) is None:
        return
    elif suffix in (".jsonl", ".ndjson"):
        yield from json_lines(_FENCE.sub(r"\1", text), path.name, problems)
    else:
        read = {".json": _json_list, ".csv": _table, ".tsv": _table}.get(suffix, _ids)
        yield from read(_FENCE.sub(r"\1", text), path.name, ids, problems)


def _ids(text: str, label: str, ids: Sequence[str], problems: list[Problem]) -> _Entries:
    for origin, line in numbered_lines(text, label):
        name = line.strip()
        if name.startswith("#") or plain_key(name) in ids:
            continue
        if re.search(r"""^[\[{"'<*]|[,;\s`|]|^[\W_]+$""", name):
            advice = "Name the file .csv, .jsonl or .json if it is one."
            problems.append(origin.problem(f"expected one id, with no space, quote or markup. {advice}"))
            return
        yield origin, {ids[0]: name}


def _json_list(text: str, label: str, ids: Sequence[str], problems: list[Problem]) -> _Entries:
    if not text.lstrip().startswith("["):
        problems.append(Problem(label, 1, "expected a JSON list. Name the file .jsonl if it has one a line."))
    elif wrapped := json_object(f'{{"items": {text}}}', Origin(label), problems):
        for number, item in enumerate(cast(list[object], wrapped["items"]), 1):
            yield Origin(f"{label} item {number}"), item if isinstance(item, dict) else {ids[0]: item}


def _table(text: str, label: str, ids: Sequence[str], problems: list[Problem]) -> _Entries:
    lines = io.StringIO(text, newline="").readlines()
    # A spreadsheet may put a title, or `sep=;`, above the header.
    above = next((place for place, line in enumerate(lines) if _header(line, ids)), None)
    if above is None:
        problems.append(Problem(label, 1, f"expected a header that has {ids[0]}, and no name twice."))
        return
    header = _header(lines[above], ids)
    reader = csv.reader(lines[above + 1 :], delimiter=_delimiter(lines[above]), skipinitialspace=True, strict=True)
    try:
        for row in reader:
            origin = Origin(label, above + 1 + reader.line_num)
            if any(cell.strip() for cell in row[len(header) :]):
                problems.append(origin.problem(f"expected {len(header)} cells, found {len(row)}."))
            elif row and re.fullmatch(r"(grand |sub)?totals?:?|sum", row[0].strip(), re.IGNORECASE):
                problems.append(origin.problem("this is a row of totals. Remove it."))
            elif any(cell.strip() for cell in row):
                cells = zip(header, map(from_spreadsheet, row), strict=False)
                yield origin, {name: cell for name, cell in cells if name and cell.strip()}
    except csv.Error as error:
        problems.append(Problem(label, above + 1 + reader.line_num, f"this is not valid CSV ({error})."))


def _header(line: str, ids: Sequence[str]) -> list[str]:
    """The columns' names, or none if this line is not the header."""
    cells = next(csv.reader([line[:10_000]], delimiter=_delimiter(line)), [])
    names = [plain_key(cell.strip(' "')) for cell in cells]
    return names if set(ids) & set(names) and all(names.count(name) == 1 for name in names if name) else []


def _delimiter(header: str) -> str:
    return max(",;\t", key=header.count)


def read_reviews(path: Path) -> Reviews:
    problems: list[Problem] = []
    rows = [
        (origin, {plain_key(key): value for key, value in row.items()})
        for origin, row in entries_in(path, _IDS, problems)
    ]
    if not rows:
        raise BatchError(problems or [Problem(path.name, None, "the file lists no walk.")], path.name)
    present = {key for _, row in rows for key in row}
    columns = next(filter(None, (sorted(present & set(group)) for group in _COLUMNS)), [])
    columns = columns or ["human_verdict"] * ("cannot_tell" in present)  # a review in which every verdict is blank
    if len(columns) != 1:
        found = f"both {' and '.join(columns)}" if columns else "none"
        raise BatchError(
            problems
            or [Problem(path.name, None, f"expected one column of verdicts, such as human_verdict; found {found}.")],
            path.name,
        )
    verdicts: dict[tuple[str, str], tuple[Verdict | None, Origin]] = {}
    for origin, row in rows:
        name = next((str(row[key]).strip() for key in _IDS if row.get(key) is not None), "")
        key, given = (reviewer_of(row, path), name), row.get(columns[0])
        if given is None or not (word := plain_key(str(given))):
            verdicts.setdefault(key, (None, origin))
        elif not name:
            problems.append(origin.problem("trajectory_id is missing."))
        elif word not in _VERDICTS:
            problems.append(
                origin.problem(f"{columns[0]} is {reprlib.repr(given)}: it should be success, partial or failure.")
            )
        elif (first := verdicts.get(key)) and first[0] not in (None, _VERDICTS[word]):
            problems.append(origin.problem(f"{name} has another verdict in {first[1]}. Keep one."))
        else:
            verdicts[key] = _VERDICTS[word], origin
    if problems:
        raise BatchError(problems, path.name)
    by_reviewer = grouped(verdicts, lambda key: key[0])
    return {reviewer: {key[1]: verdicts[key][0] for key in keys} for reviewer, keys in by_reviewer.items()}


def reviewer_of(row: Json, path: Path) -> str:
    """A row that names none gets a hash of its file's name, which may be a person's, since this is published."""
    named = normal_key(str(row.get(REVIEWER) or ""))[:100]
    return named or f"file-{hashlib.sha256(os.fsencode(path.stem)).hexdigest()[:6]}"


def given_in(reviews: Reviews) -> dict[str, Verdict]:
    """By walk, whoever gave them."""
    return {walk: verdict for said in reviews.values() for walk, verdict in said.items() if verdict}
