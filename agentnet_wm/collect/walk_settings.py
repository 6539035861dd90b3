"""What all the walks of a run share, and what each records of how it was made."""

import hashlib
from dataclasses import dataclass

from agentnet_wm.collect.applications.records import built_in
from agentnet_wm.collect.fingerprints import digest_of
from agentnet_wm.collect.judging import ModelJudge
from agentnet_wm.collect.model_policy import ModelPolicy
from agentnet_wm.collect.proposers import Agent
from agentnet_wm.collect.tasks import Made, RunnableTask
from agentnet_wm.formats.files import Json

SOURCE = "collect"


@dataclass(frozen=True)
class WalkSettings:
    steps: int
    branches: int
    rollbacks: int
    actions: int
    """The most main actions, those that are rolled back included."""
    seed: int
    agent: Agent | None
    judge: ModelJudge | None
    always_judge: bool
    fields: Json
    """What the ledger says of the walker."""
    recipe: str
    """A digest of what the user chose. Unlike `walker_version`, it outlasts an upgrade of this package."""
    explores: bool
    """Whether the explorer walks. With no agent either, `uniform-element` does."""

    def fields_for(self, task: RunnableTask) -> Json:
        """A model's server may turn out to refuse a parameter, so these are final only when the walk is."""
        given, own = task.fields.model_dump(exclude_none=True, exclude={"split_key", "trajectory_id"}), self.fields
        if isinstance(self.agent, ModelPolicy):
            sent = self.agent.parameters
            version = digest_of([own["walker_version"], sent.get("temperature"), sent.get("response_format")])
            own = own | {"walker_version": version, "policy_parameters": sent}
        files = {
            name: content.text if isinstance(content, Made) else hashlib.sha256(content).hexdigest()
            for name, content in (*task.files.items(), *((f"/{name}", each) for name, each in task.site_files.items()))
        }
        script: list[object] = [
            task.setup,
            task.launch,
            task.conditions,
            files,
            task.given.get("config"),
            task.given.get("evaluator"),
        ]
        own_records = (each for name, each in task.applications.items() if each != built_in().get(name))
        script += [each.model_dump_json() for each in own_records]
        recipe = digest_of([self.recipe, task.fields.instruction, task.fields.hint_text, script])
        return {"source": SOURCE, "hinted": bool(task.fields.hint_text), "recipe_hash": recipe, **own, **given}
