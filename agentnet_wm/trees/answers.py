"""A model's answer about the next tree: a diff, or the whole tree in any form that it may have been shown."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from agentnet_wm.core.geometry import Point
from agentnet_wm.core.replies import answer_in
from agentnet_wm.trees.diffs import UNKNOWN, TreeDiff, read_diff, tree_in
from agentnet_wm.trees.nodes import Tree
from agentnet_wm.trees.outlines import parse_outline

_TREE = re.compile(r"\A\s*<|^[ \t]*(?:<\?xml|<desktop|<hierarchy|tag\tname\t)", re.MULTILINE)


class TreeAnswer(NamedTuple):
    """It has one of `diff`, `tree` and `fault`."""

    diff: TreeDiff | None = None
    tree: Tree | None = None
    strays: Sequence[str] = ()
    """The lines that cannot be read."""
    fault: str | None = None


def read_answer(reply: str, place: Callable[[Point], Point] = lambda point: point) -> TreeAnswer:
    """`place` takes an outline's corners to the screen's pixels."""
    if not (text := answer_in(reply)).strip():
        return TreeAnswer(fault="it has only thinking" if "think>" in reply else "it is empty")
    if start := _TREE.search(text):
        tree = tree_in(text[start.start() : text.rfind(">") + 1 if "<" in start[0] else None])
        if not (tree and tree.complete):
            return TreeAnswer(fault="its tree is cut off or damaged")
        return TreeAnswer(tree=tree) if tree.showing else TreeAnswer(fault="its tree has no showing element")
    diff, strays = read_diff(text)
    if diff.edits is not None:
        return TreeAnswer(diff, strays=strays)
    if not strays:
        return TreeAnswer(fault=f"it says {UNKNOWN}")
    tree, strays = parse_outline(text, place)
    return TreeAnswer(tree=tree, strays=strays) if tree else TreeAnswer(fault="it is neither a diff nor a tree")
