"""Publish GUI state transitions as an append-only Hugging Face dataset, and load any round pinned.

    Collect   prepare, collect, grow, OSWorld, Recorder
    Publish   append, redact, copy, withdraw, correct, publish_verdicts, split_of
    Check     audit, verify
    Read      open_dataset, load_dataset, WalksBuilder, export, tree_diff
    Train     Snapshot.pairs, .windows, .rollouts, .siblings, .stream and .prompts
              Fit, MultipleOf, Crop, collate, ACTION_KINDS
    Score     evaluate, reward
    Use       State, Lookup, ServedModel, Simulator, LookAhead

These, the types that they return and the errors are the whole public API. The subpackages are internal.
"""

import re
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

# These imports are the one list of exports. The `as` tells type checkers that a name is public.
from agentnet_wm.core.errors import BatchError as BatchError
from agentnet_wm.core.errors import Error as Error
from agentnet_wm.core.errors import OutcomeUnknown as OutcomeUnknown
from agentnet_wm.core.errors import RevisionError as RevisionError
from agentnet_wm.core.labels import ACTION_KINDS as ACTION_KINDS
from agentnet_wm.core.splits import split_of as split_of
from agentnet_wm.core.version import __version__ as __version__

if TYPE_CHECKING:
    from agentnet_wm.audit.report import Audit as Audit
    from agentnet_wm.audit.report import audit as audit
    from agentnet_wm.collect.collector import CollectResult as CollectResult
    from agentnet_wm.collect.collector import collect as collect
    from agentnet_wm.collect.environments.osworld import OSWorld as OSWorld
    from agentnet_wm.collect.growing import GrowResult as GrowResult
    from agentnet_wm.collect.growing import grow as grow
    from agentnet_wm.collect.preparing import PrepareResult as PrepareResult
    from agentnet_wm.collect.preparing import prepare as prepare
    from agentnet_wm.collect.recorder import Recorder as Recorder
    from agentnet_wm.evaluation.evaluate import evaluate as evaluate
    from agentnet_wm.evaluation.report import Evaluation as Evaluation
    from agentnet_wm.evaluation.rewards import reward as reward
    from agentnet_wm.exports.export import export as export
    from agentnet_wm.models.look_ahead import LookAhead as LookAhead
    from agentnet_wm.models.lookup import Lookup as Lookup
    from agentnet_wm.models.served import ServedModel as ServedModel
    from agentnet_wm.models.simulator import Simulator as Simulator
    from agentnet_wm.publishing.append import append as append
    from agentnet_wm.publishing.builder import WalksBuilder as WalksBuilder
    from agentnet_wm.publishing.commit import AppendResult as AppendResult
    from agentnet_wm.publishing.copy import CopyResult as CopyResult
    from agentnet_wm.publishing.copy import copy as copy
    from agentnet_wm.publishing.notices import correct as correct
    from agentnet_wm.publishing.notices import publish_verdicts as publish_verdicts
    from agentnet_wm.publishing.notices import withdraw as withdraw
    from agentnet_wm.publishing.redact import RedactResult as RedactResult
    from agentnet_wm.publishing.redact import redact as redact
    from agentnet_wm.screens.sizes import Fit as Fit
    from agentnet_wm.screens.sizes import MultipleOf as MultipleOf
    from agentnet_wm.snapshot import Snapshot as Snapshot
    from agentnet_wm.snapshot import load_dataset as load_dataset
    from agentnet_wm.snapshot import open_dataset as open_dataset
    from agentnet_wm.states.state import State as State
    from agentnet_wm.training.batches import collate as collate
    from agentnet_wm.training.crop import Crop as Crop
    from agentnet_wm.training.loader import Loader as Loader
    from agentnet_wm.training.samples import Pairs as Pairs
    from agentnet_wm.training.samples import Rollouts as Rollouts
    from agentnet_wm.training.samples import Siblings as Siblings
    from agentnet_wm.training.samples import Windows as Windows
    from agentnet_wm.training.stream import Stream as Stream
    from agentnet_wm.trees.diffs import TreeDiff as TreeDiff
    from agentnet_wm.trees.diffs import tree_diff as tree_diff
    from agentnet_wm.verify.verification import Verification as Verification
    from agentnet_wm.verify.verification import verify as verify
else:
    # At run time those are only read, and a name is imported on first use: `datasets` alone takes seconds.
    _imports = re.findall(r"from (\S+) import (\w+) as", __spec__.loader.get_source(__name__))
    _MODULE_OF = {name: module for module, name in _imports}
    __all__ = sorted(_MODULE_OF)

    # Python sets a subpackage here when it first loads it. These would then hide the functions of the same names.
    _ALSO_SUBPACKAGES = ("audit", "collect", "verify")
    for _name in _ALSO_SUBPACKAGES:
        import_module(f"{__name__}.{_name}")
        globals().pop(_name, None)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(import_module(_MODULE_OF[name]), name)
        if name in _ALSO_SUBPACKAGES:  # `import agentnet_wm.audit.report as r` asks the function for `report`
            inside = vars(import_module(f"{__name__}.{name}"))
            vars(value).update({key: each for key, each in inside.items() if isinstance(each, ModuleType)})
        return value

    def __dir__() -> list[str]:
        return __all__
