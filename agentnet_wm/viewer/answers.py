"""The file of a review: a row for each walk that was drawn, with the reviewer's answer once there is one."""

import csv
import io
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from agentnet_wm.core.errors import BatchError, Error, Problem
from agentnet_wm.core.labels import Verdict
from agentnet_wm.core.text import for_spreadsheet
from agentnet_wm.formats.files import Json, respelled, validated
from agentnet_wm.formats.lists import entries_in, given_in, read_reviews
from agentnet_wm.formats.walks import Origin

_ID = "trajectory_id"


class HumanAnswer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)

    human_verdict: Verdict | None = None
    first_wrong_step: Annotated[int, Field(ge=0)] | None = None
    note: Annotated[str, Field(max_length=10_000)] | None = None
    cannot_tell: bool | None = None

    @property
    def is_given(self) -> bool:
        return bool(self.human_verdict or self.cannot_tell)


_COLUMNS = (_ID, *HumanAnswer.model_fields)


@dataclass(frozen=True)
class AnswerRow:
    answer: HumanAnswer = field(default_factory=HumanAnswer)
    origin: Origin = field(default=Origin(""), compare=False)
    others: Json = field(default_factory=dict)
    """The user's own columns."""


def read_answers(path: Path) -> dict[str, AnswerRow]:
    """By trajectory id, in the file's order. There are none if the file is missing or empty."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise Error(f"The answers are kept as CSV or JSONL, so {path} has to end in .csv or .jsonl.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return {}
    problems: list[Problem] = []
    lines = [(origin, respelled(values, _COLUMNS)) for origin, values in entries_in(path, [_ID], problems)]
    verdicts = {} if problems else _verdicts(path, [values for _, values in lines])
    rows: dict[str, AnswerRow] = {}
    for origin, values in lines:
        name = "" if values.get(_ID) is None else str(values[_ID]).strip()
        given = {key: values[key] for key in HumanAnswer.model_fields if values.get(key) not in (None, "")}
        answer = validated(HumanAnswer, given | {"human_verdict": verdicts.get(name)}, origin, problems)
        if not name:
            problems.append(origin.problem(f"{_ID} is missing."))
        elif name in rows:
            problems.append(origin.problem(f"{name} is also in {rows[name].origin}. Keep one."))
        elif answer:
            rows[name] = AnswerRow(answer, origin, {key: values[key] for key in values if key not in _COLUMNS})
    if problems:
        raise BatchError(problems, path.name)
    return rows


def _verdicts(path: Path, lines: Iterable[Json]) -> dict[str, Verdict]:
    """As `verdicts` reads them. It takes other names for the column too, and saving would then give it two."""
    if any(values.get("human_verdict") is not None for values in lines):
        return given_in(read_reviews(path))
    try:
        elsewhere = given_in(read_reviews(path))
    except BatchError:
        return {}
    if elsewhere:
        raise Error(f"{path} has verdicts in a column of another name. To go on with it, name that human_verdict.")
    return {}


def write_answers(path: Path, rows: Mapping[str, AnswerRow]) -> None:
    """Whole or not at all, and on the disk before it returns."""
    lines = [{_ID: name, **row.answer.model_dump(), **row.others} for name, row in rows.items()]
    data = _csv(lines) if path.suffix.lower() == ".csv" else "".join(f"{json.dumps(line)}\n" for line in lines).encode()
    target = path.resolve()
    staged = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
    except OSError as error:
        if staged.exists():
            staged.unlink()
        advice = "Close it in other programs, and check that its folder exists and has room."
        raise Error(f"{path} cannot be written ({error.strerror}). {advice}") from None


def _csv(lines: list[Json]) -> bytes:
    names = list(dict.fromkeys(name for line in lines for name in line))
    writer = csv.writer(text := io.StringIO())
    for cells in (names, *(map(line.get, names) for line in lines)):
        writer.writerow(for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue().encode("utf-8-sig")  # the mark is how Excel knows UTF-8
