"""Text for people to read. What users wrote stays text wherever it is shown."""

import re
import string

# Letters and digits, joined by single marks that mean nothing there. A dot before a letter could start a link.
_PLAIN = re.compile(r"[^\W_]+(?:(?:[ _/-]|, |[.:](?=\d))[^\W_]+)*")
_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")  # also one that has the guard already, so that it reads back


def for_terminal(text: str) -> str:
    """One line, with control characters spelled out instead of obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def for_markdown(text: str) -> str:
    """One line that cannot become a link, a tag, emphasis or another table cell."""
    if _PLAIN.fullmatch(text):
        return text
    return "".join(f"&#{ord(char)};" if char in string.punctuation else char for char in for_terminal(text))


def for_spreadsheet(text: str) -> str:
    """A cell that cannot be taken for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def from_spreadsheet(cell: str) -> str:
    """Undoes `for_spreadsheet`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell[1:]) else cell


def is_text(value: str) -> bool:
    """Python's strings can hold half of a surrogate pair, which nothing can store."""
    return not re.search("[\ud800-\udfff]", value)


def shared_start(one: str, other: str) -> str:
    return one[: next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))]


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
