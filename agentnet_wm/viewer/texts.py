"""A row in words: its caption, its diff, and the text that stands in for screens, such as a terminal's."""

import re

from agentnet_wm.core.labels import Side
from agentnet_wm.dataset.rows import Row
from agentnet_wm.dataset.trees import RowTrees
from agentnet_wm.pages.diff_lines import DiffLine, text_lines, tree_lines
from agentnet_wm.trees.diffs import tree_in
from agentnet_wm.viewer.catalog import Catalog

# A terminal's codes: colours and moves, titles and other strings, the rest of its escapes, and shifts and the bell.
_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x07\x0e\x0f]")
_LAST_LINES, _LAST_CHARACTERS = 9, 900
_PREPARATION = re.compile(r"(from \S+ )?import [^;]*|(time\.)?sleep\([^;]*|[\w.]+ *= *(\w+|\([\d, .]*\))")


def texts_of(catalog: Catalog, row: Row) -> dict[Side, str | None] | None:
    """None if the row has screens, or no text on either side."""
    trees = catalog.trees(row) if catalog.lacks_screens(row) else RowTrees()
    if trees.before_a11y_text is None and trees.after_a11y_text is None:
        return None
    return {"before": without_codes(trees.before_a11y_text), "after": without_codes(trees.after_a11y_text)}


def without_codes(text: str | None) -> str | None:
    return text and _CODES.sub("", text).rstrip()


def ending(text: str | None) -> str | None:
    """Enough for a thumbnail. A terminal's latest output is at the end."""
    if not text:
        return text
    end = "\n".join(text[-_LAST_CHARACTERS:].split("\n")[-_LAST_LINES:])
    return end if end == text else f"… {end}"


def diff_of(catalog: Catalog, row: Row) -> list[DiffLine]:
    """Of its elements, or of its lines where the text is no tree."""
    texts, trees = texts_of(catalog, row), catalog.trees(row).pair
    if texts and not any(map(tree_in, trees)):
        return text_lines(texts["before"], texts["after"])
    return tree_lines(*trees)


def caption_of(row: Row) -> str:
    """What the action does, in a line. An agent's code often opens with imports, which say nothing."""
    if row.is_command:
        return row.code
    if (name := (row.target_name or "").strip()) and (kind := row.action.kind) not in ("sequence", "unparsed"):
        return f"{kind.replace('_', ' ')} “{name}”"
    statements = list(filter(None, map(str.strip, row.code.splitlines())))
    acts = [each for each in statements if not _PREPARATION.fullmatch(each)]
    return "; ".join(acts or statements).replace("pyautogui.", "")
