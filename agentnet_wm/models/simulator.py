"""A world model as a Gymnasium environment."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from agentnet_wm.actions.parser import parse_action
from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.snapshot import Snapshot, selection_of
from agentnet_wm.states.recorded import RecordedStates
from agentnet_wm.states.state import State, WorldModel, proposal_in

if TYPE_CHECKING or find_spec("gymnasium"):
    from gymnasium import Env, Space
else:  # so that `from agentnet_wm import *` works without the extra
    Env = Space = dict


class Simulator(Env[State, str]):
    """A `gymnasium.Env` whose steps are a world model's predictions. It needs the extra `gym`.

    An observation is a `State`, and an action is what a policy returns. DONE and FAIL end an episode. It is cut short
    after `steps`, or when a prediction cannot be used.

    Args:
        model: A world model.
        data: An episode starts before a row of this snapshot. `reset` draws one, or takes
            `options={"transition_id": ...}`, and gives its id in `info`.
        score: A function from the `State` after a step to that step's reward. Without one, rewards are 0.
        steps: The most that an episode has.
        progress: Show a progress bar if the dataset's screens have to be fetched.

    Example:
        state, info = wm.Simulator(wm.Lookup(train), train.filter(step=0)).reset(seed=0)
    """

    def __init__(
        self,
        model: WorldModel,
        data: Snapshot,
        score: Callable[[State], float] | None = None,
        *,
        steps: int = 15,
        progress: bool = True,
    ) -> None:
        if not find_spec("gymnasium"):
            raise Error("Simulator needs the extra: pip install 'agentnet-wm[gym]'.")
        if not len(selection := selection_of(data)):
            raise Error("The selection holds no transition, so there is no state to start from.")
        self._model, self._score, self._steps = model, score, whole_number("steps", steps, least=1)
        self._starts = starts = RecordedStates(selection, progress)
        self._numbers = {name: number for number, name in enumerate(selection.index["transition_id"].to_pylist())}
        self._state: State | None = None
        self.observation_space = _Drawn(State, len(starts), lambda number: starts.state(starts.path(number)))
        self.action_space = _Drawn(str, len(starts), lambda number: starts.path(number)[-1].code)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[State, dict[str, Any]]:
        """Start an episode, at the row that `seed` draws or that `options` names."""
        super().reset(seed=seed)
        if (name := (options or {}).get("transition_id")) is not None and name not in self._numbers:
            raise Error(f"{name!r} is not among the simulator's rows.")
        path = self._starts.path(self._numbers[name] if name else int(self.np_random.integers(len(self._starts))))
        self._state, self._taken = self._starts.state(path), 0
        return self._state, {"transition_id": path[-1].transition_id}

    def step(self, action: object) -> tuple[State, float, bool, bool, dict[str, Any]]:
        """Predict what `action` leads to."""
        if not (state := self._state):
            raise Error("Call reset() before the first step.")
        code = proposal_in(action).action
        self._state, self._taken = state.after(code, self._model(state, code)), self._taken + 1
        seen, is_over = self._state.observation, parse_action(code).kind in ("done", "fail")
        is_cut = self._taken >= self._steps or seen.is_empty
        return self._state, float(self._score(self._state)) if self._score else 0.0, is_over, is_cut and not is_over, {}


class _Drawn(Space[Any]):
    """All values of one type. A sample is one that the dataset has."""

    def __init__(self, kind: type, count: int, value: Callable[[int], object]) -> None:
        super().__init__()
        self._kind, self._count, self._value = kind, count, value

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: object = None, probability: object = None) -> object:
        return self._value(int(self.np_random.integers(self._count)))

    def contains(self, x: object) -> bool:
        return isinstance(x, self._kind)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Drawn) and other._kind is self._kind

    def __hash__(self) -> int:
        return hash(self._kind)
