"""The closed sets of values that columns take."""

from typing import Literal, get_args

Split = Literal["train", "val", "test"]
Role = Literal["main", "branch"]
Verdict = Literal["success", "partial", "failure"]
Outcome = Literal["success", "partial", "failure", "unjudged"]
Behaviour = Literal["reasonable", "unreasonable"]
ChangeClass = Literal["identical", "noise", "changed", "unknown"]
Side = Literal["before", "after"]
Config = Literal["default", "index", "walks"]
Encoding = Literal["png", "tiles"]
ActionKind = Literal[
    "click", "double_click", "triple_click", "right_click", "middle_click", "move", "drag", "scroll",
    "type", "key", "wait", "done", "fail", "sequence", "unparsed",
]  # fmt: skip

SPLITS: tuple[Split, ...] = get_args(Split)
ROLES: tuple[Role, ...] = get_args(Role)
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
BEHAVIOURS: tuple[Behaviour, ...] = get_args(Behaviour)
CHANGE_CLASSES: tuple[ChangeClass, ...] = get_args(ChangeClass)
SIDES: tuple[Side, ...] = get_args(Side)
CONFIGS: tuple[Config, ...] = get_args(Config)
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)
ACTION_KINDS: tuple[ActionKind, ...] = get_args(ActionKind)

HALVES: dict[str, tuple[Outcome, ...]] = {"success": ("success",), "failure": ("partial", "failure")}
HALF_TITLES = {"success": "successes", "failure": "partial successes and failures"}

PUBLIC_FORMATS = ("androidcontrol", "aitw", "odyssey", "gui360")
INPUT_FORMATS = ("walks", "osworld", "agentnet", "harbor", *PUBLIC_FORMATS)
ENVIRONMENTS = ("desktop", "vm", "terminal")
REPLY_STYLES = ("json", "qwen")
EXPORT_LAYOUTS = ("walks", "sharegpt")
PROMPT_TASKS = ("screen_to_diff", "tree_to_diff", "tree_to_tree", "screens_to_action", "choose_outcome", "text_to_text")
PREDICTING = {"screen_to_diff": "diff", "tree_to_diff": "diff", "tree_to_tree": "tree", "text_to_text": "text"}
"""The tasks that ask what comes next, each with the key of its answer."""
COORDINATES = ("pixels", "0-1000")

SPLIT_ALIASES = {"validation": "val"}


def verdict_of(score: float) -> Verdict:
    return "success" if score >= 1 else "failure" if score <= 0 else "partial"
