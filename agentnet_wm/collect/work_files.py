"""Writing the files that a run goes on from, which a kill or another worker must never find half-written."""

import json
from collections.abc import Iterable
from pathlib import Path

from agentnet_wm.formats.files import Json


def json_lines_of(values: Iterable[Json]) -> str:
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in values)


def write_whole(path: Path, text: str) -> None:
    """Or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(f".{path.name}")).write_text(text, "utf-8")
    draft.replace(path)
