"""Which branches can be backed out of, so that their copy of the desktop need not be made again.

What comes of it is compared with the saved state. That cannot see inside an application, so only a branch that opened
something, or that did nothing, is backed out of.
"""

import re
from collections.abc import Sequence

from agentnet_wm.actions.gestures import Action, Keys
from agentnet_wm.trees.diffs import tree_in
from agentnet_wm.trees.targets import target_at

_MENU_ITEM = re.compile(r"<(?:check-|radio-)?menu-item ")
_WINDOW = re.compile(r"<(?:dialog|alert|file-chooser|frame) ")
_MOVING_KEYS = {"up", "down", "left", "right", "home", "end", "pageup", "pagedown", "tab", "esc", "escape"}
_MAY_ACT_UNSEEN = re.compile("button|menu|drawing-area|canvas")  # as by copying, or by painting white on white
_DEEPEST_MENU = 4  # in steps


def steps_back(trees: Sequence[str], action: Action, after: str) -> int | None:
    """How many steps before the branch's start Escape leads to; None if it is not to be tried.

    `trees` are those of the path so far. Escape closes a menu too, and the steps in that are then taken again.
    """
    if action.kind in ("type", "sequence"):
        return None
    menus = [len(_MENU_ITEM.findall(tree)) for tree in reversed(trees[-_DEEPEST_MENU - 1 :])]
    back, before = menus.index(min(menus)), trees[-1]
    if len(_MENU_ITEM.findall(after)) > min(menus) or len(_WINDOW.findall(after)) > len(_WINDOW.findall(before)):
        return back
    keys = [name for gesture in action.gestures if isinstance(gesture, Keys) for name in gesture.names]
    only_moves = action.kind in ("scroll", "move") or (action.kind == "key" and _MOVING_KEYS.issuperset(keys))
    if only_moves and back:
        return back
    if after != before or not ((tree := tree_in(before)) and tree.showing):
        return None
    if only_moves or not (action.point and action.kind.endswith(("click", "drag"))):
        return 0 if only_moves else None
    target = target_at(tree, action.point)
    return 0 if target and not _MAY_ACT_UNSEEN.search(target.role) else None
