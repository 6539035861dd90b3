"""Finding the answer in what a language model wrote."""

import re

# A chat template may have opened the thinking. A tag in the midst of a line is then some element's text.
_THINKING = re.compile(r"\s*<think>.*?(?:</think>|\Z)|.*(?:^</think>|</think>[ \t\r]*$)", re.DOTALL | re.MULTILINE)
_TAGGED = re.compile(r"\s*<answer>(.*)</answer>\s*", re.DOTALL)
_FENCE = re.compile(r"^[ \t]*```.*\n?", re.MULTILINE)


def without_thinking(reply: str) -> str:
    """What a model only considers is never its answer, also where it stopped in the midst of that."""
    thought = _THINKING.match(reply) if "think>" in reply else None
    return reply[thought.end() :].lstrip("\r\n") if thought else reply


def answer_in(reply: str) -> str:
    """Without thinking, and without a code fence and the words around that."""
    text = tagged[1] if (tagged := _TAGGED.fullmatch(text := without_thinking(reply))) else text
    fences = list(_FENCE.finditer(text)) if "```" in text else []
    if not fences or text.lstrip().startswith(("<", "tag\t")):  # a tree may show a text that has fences
        return text
    return text[fences[0].end() : fences[-1].start()] if fences[1:] else _FENCE.sub("", text)
