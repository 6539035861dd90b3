"""What the viewer shows of a batch's screens so that they can be redacted."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from agentnet_wm.core.labels import Side
from agentnet_wm.dataset.rows import Row
from agentnet_wm.findings.findings import Sighting
from agentnet_wm.findings.on_screens import Sought
from agentnet_wm.formats.options import READING, BatchOptions
from agentnet_wm.formats.walks import Walk
from agentnet_wm.screens.ocr import INSTALL, ScreenReader, can_read


@dataclass(frozen=True)
class Redacting:
    place: str
    options: BatchOptions
    walks: dict[str, Walk]
    reader: ScreenReader

    def file_name(self, row: Row, side: Side) -> str | None:
        file = getattr(self.walks[row.trajectory_id].transitions[row.block.number], side).screen
        return str(file.name) if file else None

    def command(self, walk: str) -> str:
        """The page puts the numbers of a box at its end."""
        place, words = Path(self.place).expanduser().resolve(), []
        for name in (each.name for each in fields(self.options) if each.name in READING):
            if (value := getattr(self.options, name)) != getattr(BatchOptions, name):
                words.append(f"--{name.replace('_', '-')}" + f"={value}" * (value is not True))
        return shlex.join(["agentnet-wm", "redact", str(place), f"{place}-redacted", *words, f"--box={walk}:X,Y,W,H"])

    def found_on(self, load: Callable[[], bytes], known: Sequence[Sighting]) -> dict[str, object]:
        """A screen is read when it is looked at."""
        if not can_read():
            return {"boxes": [], "said": f"To find private data on screens: {INSTALL}"}
        values = dict.fromkeys(each.match for each in known if each.match)
        spots = Sought(values).on(self.reader.lines(load()), values)
        kinds = ", ".join(dict.fromkeys(spot.match.kind for spot in spots))
        return {"boxes": [spot.box for spot in spots], "said": kinds and f"Found: {kinds}"}
