"""A walk's verdict: from the task's conditions, and from a model that is shown the whole walk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from agentnet_wm.collect.chat import BadReply, Chat, Part, object_in
from agentnet_wm.collect.environments.protocol import Checked
from agentnet_wm.collect.fingerprints import fingerprint_of
from agentnet_wm.collect.tasks import NEEDS_A_MODEL, Made, RunnableTask
from agentnet_wm.core.account import BY_CONDITIONS
from agentnet_wm.core.labels import Behaviour, Verdict, verdict_of
from agentnet_wm.formats.files import Json
from agentnet_wm.states.seen import Seen
from agentnet_wm.states.state import Proposal
from agentnet_wm.trees.diffs import tree_diff

BY_EVALUATOR = "osworld-evaluator"

_MOST_DIFF_LINES, _MOST_TEXT, _MOST_OF_A_FILE = 40, 2000, 200
_SYSTEM = """You judge one attempt at a task. You get the first screen, and for each step what the agent said, \
what ran, which elements changed, and the screen after it. Go by the screens, not by what the agent claims. What the \
set-up had already done is not the agent's work.
- outcome: success if all of the task is done at the end, partial if some of it is, and otherwise failure.
- behaviour: reasonable if a careful person might have acted so, whatever came of it.
- deviation_step: the first step that went wrong, or null.
Reply with one JSON object of this schema: """
_WITHOUT_A_MODEL = {"done": "stopped early", "fail": "gave up"}


class Taken(NamedTuple):
    proposal: Proposal
    after: Seen


class _Ruling(BaseModel):
    reasons: str
    outcome: Verdict
    behaviour: Behaviour
    failure_class: Literal["wrong element", "wrong input", "wrong plan", "loop", "stopped early", "gave up"] | None = (
        None
    )
    deviation_step: int | None = None
    behaviours: list[Literal["explored", "verified", "recovered", "repeated", "used a shortcut"]] = []


def by_checks(start: Checked | None, end: Checked, stop_reason: str) -> Json:
    """Progress is a condition that is met now and was not after the set-up."""
    unmet = [name for name, is_met in end.met.items() if not is_met]
    gained = sum(is_met and not (start and start.met[name]) for name, is_met in end.met.items())
    score = end.score if end.score is not None else gained / (gained + len(unmet)) if unmet else 1
    fields: Json = {"score": score, "judged_outcome": verdict_of(score), "judge_version": BY_EVALUATOR}
    if end.score is None:
        fields |= {"verifier_residuals": unmet, "judge_version": BY_CONDITIONS}
    return fields | ({"failure_class": _WITHOUT_A_MODEL.get(stop_reason, "unfinished")} if score < 1 else {})


@dataclass(frozen=True)
class ModelJudge:
    chat: Chat

    def ruling(
        self, task: RunnableTask, start: Checked | None, first: Seen, path: Sequence[Taken], checked: Json
    ) -> Json:
        """With the fields that the conditions gave, which stand. Its own outcome then goes to `extra`."""
        done = [f"{name} (met already)" for name, is_met in (start.met if start else {}).items() if is_met]
        files = {"wrote the file": task.files, "served the page": task.site_files}
        prepared = [f"{did} {name}{_about(content)}" for did, some in files.items() for name, content in some.items()]
        prepared += [*task.setup, *task.launch, *done]
        prepared += [f"It made nothing else, though {why}"] if (why := task.extra.get(NEEDS_A_MODEL)) else []
        prepared += [json.dumps(task.given["config"])] if task.given.get("config") else []
        opening = f"Task: {task.fields.instruction}\nThe set-up:\n" + "\n".join(prepared or ["nothing"])
        parts: list[Part] = [f"{opening}\nThe first screen:", _shown(first)]
        for number, (before, step) in enumerate(zip([first, *(step.after for step in path)], path, strict=False)):
            diff = str(tree_diff(before.accessibility_tree, step.after.accessibility_tree)).split("\n")
            changes = "\n".join([*diff[:_MOST_DIFF_LINES], *["and more"] * (len(diff) > _MOST_DIFF_LINES)])
            said = f"Step {number}. The agent said: {step.proposal.words or 'nothing'}\nRan: {step.proposal.action}"
            parts += said if before.terminal else f"{said}\nChanges:\n{changes}", _shown(step.after)
        schema = _Ruling.model_json_schema()
        [ruling] = self.chat.ask(_SYSTEM + json.dumps(schema), parts, _read, schema)
        version = f"{self.chat.name}-{fingerprint_of(__file__)}"
        fields: Json = {"judged_outcome": ruling.outcome, "judge_version": version}
        if checked:
            fields = checked | {
                "model_outcome": ruling.outcome,
                "judge_version": f"{checked['judge_version']}+{version}",
            }
        if fields["judged_outcome"] != "success":
            fields |= {"failure_class": ruling.failure_class} if ruling.failure_class else {}
            fields |= {"deviation_step": ruling.deviation_step} if ruling.deviation_step in range(len(path)) else {}
        return fields | {
            "judged_behaviour": ruling.behaviour,
            "judge_rationale": ruling.reasons,
            "behaviours": ruling.behaviours,
            "judge_parameters": self.chat.sent(0, has_schema=True),
        }


def _about(content: bytes | Made) -> str:
    text = content.text if isinstance(content, Made) else content[: 4 * _MOST_OF_A_FILE].decode(errors="replace")
    how = "made from" if isinstance(content, Made) else "which starts with"
    return "" if "\0" in text else f", {how} {json.dumps(text[:_MOST_OF_A_FILE], ensure_ascii=False)}"


def _shown(seen: Seen) -> Part:
    return seen.screenshot or seen.accessibility_text[-_MOST_TEXT:]


def _read(text: str) -> _Ruling:
    try:
        return _Ruling.model_validate(object_in(text))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise BadReply(f"{error['loc'][0]}: {error['msg']}") from None
