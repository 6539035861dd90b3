"""From a list of tasks to a batch of walks."""

import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentnet_wm.collect.chat import JUDGE_KEY, KEY, MAX_TOKENS, Chat, Meter
from agentnet_wm.collect.conventions import coordinates_of
from agentnet_wm.collect.environments.desktop import Desktop
from agentnet_wm.collect.environments.image import image_folder
from agentnet_wm.collect.environments.osworld import OSWorld
from agentnet_wm.collect.environments.packages import installed_for
from agentnet_wm.collect.environments.protocol import Environment
from agentnet_wm.collect.environments.sandbox import MEMORY
from agentnet_wm.collect.environments.terminal import Terminal
from agentnet_wm.collect.environments.vm import VirtualMachine
from agentnet_wm.collect.fingerprints import digest_of, fingerprint_of, policy_fingerprint
from agentnet_wm.collect.halts import halting
from agentnet_wm.collect.judging import ModelJudge
from agentnet_wm.collect.model_policy import ModelPolicy
from agentnet_wm.collect.proposers import Agent, CalledPolicy
from agentnet_wm.collect.recorder import was_never_begun
from agentnet_wm.collect.runners import Here, OnRay, Runner, run_all, workers_that_fit
from agentnet_wm.collect.tasks import RunnableTask, Tasks, candidates_beside, read_runnable_tasks
from agentnet_wm.collect.walk_settings import SOURCE, WalkSettings
from agentnet_wm.collect.walker import Attempt
from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.labels import COORDINATES, ENVIRONMENTS, REPLY_STYLES
from agentnet_wm.core.splits import normal_key
from agentnet_wm.core.text import many
from agentnet_wm.core.work import RayCluster
from agentnet_wm.formats.candidates import CANDIDATES
from agentnet_wm.formats.fields import MAX_ROLLBACKS
from agentnet_wm.formats.files import MAX_LINES, Json
from agentnet_wm.formats.walk_folders import is_being_recorded
from agentnet_wm.formats.writing import folder_name
from agentnet_wm.states.state import Policy
from agentnet_wm.stores.locations import Location, has_log

_PACKAGE = Path(__file__).parents[1]
# All that has a say in which action is taken, and in what it then does.
_CHOOSING = (
    "actions", "trees", "collect/guest", "collect/environments/events.py", "collect/environments/keysyms.py",
    "collect/chat.py", "collect/model_policy.py", "collect/proposers.py", "collect/search.py", "states/seen.py",
    "collect/walker.py", "collect/explorer.py", "collect/moves.py",
)  # fmt: skip
_SAME_WALK = ("recipe_hash", "instruction", "hint_text", "policy_model")


@dataclass(frozen=True)
class CollectResult:
    """What `collect` did.

    Attributes:
        batch: The folder, ready for `append`.
        walked: The ids of the new walks, valid or not.
        skipped: How many were in the folder already.
        invalid: Why, by the id of each new walk that is invalid. As in the audit, one with no verdict is.
        steps, branches: The main and the branch transitions that were recorded.
        dropped: How many proposals were not, by reason: "repeat", "failed" and "not restored".
        rollbacks: How often walks were rolled back.
        undos, undo_failures: The restores, and those of them that did not give the saved screen.
        seconds: Where the time went, summed over the workers.
        notes: What else you should know, such as a parameter that the model's server refused.
    """

    batch: Path
    walked: tuple[str, ...]
    skipped: int
    invalid: dict[str, str]
    steps: int
    branches: int
    dropped: dict[str, int]
    rollbacks: int
    undos: int
    undo_failures: int
    seconds: dict[str, float]
    notes: tuple[str, ...]


def collect(
    tasks: Tasks,
    batch: Location,
    *,
    env: str | Environment | Sequence[Environment] = "desktop",
    policy: Policy | None = None,
    model: str | None = None,
    model_name: str | None = None,
    replies: str = "json",
    coordinates: str | None = None,
    temperature: float = 0,
    max_tokens: int = MAX_TOKENS,
    judge: str | None = None,
    judge_name: str | None = None,
    steps: int = 15,
    branches: int = 5,
    rollbacks: int = 0,
    actions: int | None = None,
    attempts: int = 1,
    seed: int = 0,
    screen_size: tuple[int, int] = (1280, 720),
    sandbox_memory: float = MEMORY,
    vm_image: Location | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = True,
) -> CollectResult:
    """Walk each task on a real desktop, trying and undoing alternatives at every step, and write the walks to `batch`.

    A walk that fails is recorded as invalid, and the others go on. Calling it again walks only what is not yet there,
    or was walked with another task, policy or settings.

    Args:
        tasks: A JSONL file, a folder of JSON files, or a list of dicts. Each has a `recording_id` and an `instruction`,
            and may have `setup`, `launch`, `files`, `site_files`, `conditions` and `hint_text`.
        batch: The folder to write to.
        env: "desktop" for a sandbox, "vm" for QEMU, "terminal" for a shell, or a `wm.OSWorld`. A list of those
            gives one to each worker.
        policy: A function from a `wm.State` to pyautogui code or a command line, or to that and its words. With
            neither this nor a model, the explorer walks.
        model, model_name: The address of an OpenAI-compatible server, and the model on it, as the policy. Its key is
            OPENAI_API_KEY, which goes to no other address.
        replies: "json" for structured replies, or "qwen" for Qwen's tool calls.
        coordinates: How the model gives points: "pixels" or "0-1000". By default its name or a trial click tells.
        temperature: Of the model's main actions.
        max_tokens: The longest reply of any model, thinking included. One that is cut off is never used.
        judge, judge_name: The server and the model that judge every walk. Without them, the policy's model judges
            the tasks that have no conditions. Its key is AGENTNET_WM_JUDGE_KEY.
        steps: The most steps that a walk may take, not counting those that are rolled back.
        branches: The alternatives that each proposer suggests at each step. 0 turns them off.
        rollbacks: How often a walk that fails may go back to where it went wrong, and try again from there.
        actions: The most main actions in a walk, those that are rolled back included. The default sets no limit.
        attempts: How many times each task is walked.
        seed: It fixes the draws of the explorer and of `uniform-element`.
        screen_size: The screen's width and height.
        sandbox_memory: The GB that a sandbox of "desktop" or "terminal" may take, with its files.
        vm_image: The folder of the image that "vm" boots.
        workers: How many walks run at once. The default is four per core, as far as memory allows. With a `policy`
            it is 1, as several workers call it from several threads. On Ray it is one per core.
        ray: Walk on the Ray cluster at this address.
        progress: Show a progress bar.

    Raises:
        BatchError: Some tasks are faulty; `problems` lists them by file and line. Nothing was started.
        Error: A fault that is no walk's own, such as a spent quota or a full disk, stopped it. No task is used up.

    Example:
        wm.collect("examples/tasks.jsonl", "batch-003", policy=lambda state: "pyautogui.click(20, 30)", steps=2)
    """
    arguments = locals()
    collector = Collector(CollectOptions(**{field.name: arguments[field.name] for field in fields(CollectOptions)}))
    with halting():
        result = collector.walk(read_runnable_tasks(tasks, collector.is_osworld), batch, attempts)
        if isinstance(tasks, str | os.PathLike) and (counted := candidates_beside(Path(tasks).expanduser())).exists():
            there = path.read_bytes() if (path := result.batch / CANDIDATES).exists() else b""
            lines = dict.fromkeys([*there.splitlines(), *counted.read_bytes().splitlines()])
            path.write_bytes(b"".join(line + b"\n" for line in lines))
    return result


@dataclass(frozen=True, kw_only=True)
class CollectOptions:
    """`collect` describes each."""

    env: Any = "desktop"
    policy: Policy | None = None
    model: str | None = None
    model_name: str | None = None
    replies: str = "json"
    coordinates: str | None = None
    temperature: float = 0
    max_tokens: int = MAX_TOKENS
    judge: str | None = None
    judge_name: str | None = None
    steps: int = 15
    branches: int = 5
    rollbacks: int = 0
    actions: int | None = None
    seed: int = 0
    screen_size: tuple[int, int] = (1280, 720)
    sandbox_memory: float = MEMORY
    vm_image: Location | None = None
    workers: int | None = None
    ray: str | None = None
    progress: bool = True

    def key_variable(self, url: str, own: str) -> str:
        """`own`, unless that is not set and the address is the policy's. A gateway's other paths are other servers."""
        is_the_policys = self.model and url.rstrip("/") == self.model.rstrip("/")
        return KEY if is_the_policys and own not in os.environ else own


class Collector:
    """The options, checked. Nothing is started until there are tasks."""

    def __init__(self, options: CollectOptions, meter: Meter | None = None) -> None:
        self._options, self._meter, env = options, meter, options.env
        for name, least in {"steps": 1, "branches": 0, "rollbacks": 0, "seed": 0, "actions": 1, "workers": 1}.items():
            if (value := getattr(options, name)) is not None or name not in ("actions", "workers"):
                whole_number(name, value, least=least)
        whole_number("max_tokens", options.max_tokens, least=1)
        if not (isinstance(memory := options.sandbox_memory, int | float) and memory > 0):
            raise Error(f"sandbox_memory should be a number of GB above 0; found {memory!r}.")
        self._actions = options.actions or options.steps * (options.rollbacks + 1)
        if self._actions * (1 + 3 * options.branches) > MAX_LINES or options.rollbacks > MAX_ROLLBACKS:
            raise Error(f"A walk can have at most {MAX_LINES:,} transitions and {MAX_ROLLBACKS:,} rollbacks.")
        self._given: list[Any] = [] if isinstance(env, str) else list(env) if isinstance(env, Sequence) else [env]
        if env not in ENVIRONMENTS and not (self._given and all(isinstance(each, Environment) for each in self._given)):
            raise Error(f"env should be one of {', '.join(ENVIRONMENTS)}, or a wm.OSWorld around your DesktopEnv.")
        if self._given and (options.ray or options.workers not in (None, len(self._given))):
            raise Error("An environment that you made runs one walk at a time, here. Pass a list, one for each worker.")
        if env == "terminal" and options.replies != "json":
            raise Error("In a terminal, a model's replies are json.")
        self.is_osworld = any(isinstance(each, OSWorld) for each in self._given)
        size = _checked_size(options.screen_size)
        self.make = partial(_environment, env, size, memory, image_folder(options.vm_image))
        self._size = None if env == "terminal" else getattr(next(iter(self._given), None), "size", size)

    @cached_property
    def settings(self) -> WalkSettings:
        """This asks the model's server."""
        options = self._options
        agent, described = _agent(options, self._meter, self._size)
        judge = _judge(options, agent, self._meter)
        limits = options.steps, options.branches, options.rollbacks, self._actions
        code = [fingerprint_of([_PACKAGE / name for name in _CHOOSING])]
        with suppress(Error):  # a policy that was typed into a notebook has no file
            code += [fingerprint_of(getattr(options.policy, "func", options.policy))] if options.policy else []
        said = {"walker_version": digest_of([code, described, limits]), "policy_model": described.get("model")}
        said |= {"screens": False} if options.env == "terminal" else {}
        place = [getattr(self._given[0], "hide", None) if self._given else options.env, self._size]
        recipe = digest_of(
            [described, limits, options.seed, place, judge.chat.name if judge and options.judge else None]
        )
        explores = not agent and options.env != "terminal"
        return WalkSettings(*limits, options.seed, agent, judge, bool(options.judge), said, recipe, explores)

    @property
    def _workers(self) -> int:
        """A user's policy may keep state between calls. A budget that runs out loses every walk that is under way."""
        is_alone = self._options.policy is not None or (self._meter and self._meter.most is not None)
        return 1 if is_alone else workers_that_fit()

    def walk(
        self, tasks: Sequence[RunnableTask], batch: Location, attempts: int = 1, most: int | None = None
    ) -> CollectResult:
        options, attempts = self._options, whole_number("attempts", attempts, least=1)
        if has_log(folder := Path(batch).expanduser().absolute()):
            raise Error(f"{batch} is a dataset. Collect into a folder of its own, and then append that.")
        envs = self._given or [self.make() for _ in range(0 if options.ray else options.workers or self._workers)]
        runners: list[Runner] = [Here(env, self.settings, folder) for env in envs]
        with ExitStack() as stack:
            if options.ray:
                cluster = stack.enter_context(closing(RayCluster(options.ray)))
                runners = [
                    OnRay(cluster, self.make, self.settings, folder) for _ in range(options.workers or cluster.cores)
                ]
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_alone_in(folder))
            waiting, outdated = _not_yet_walked(tasks, attempts, folder, self.settings)
            stack.callback(runners[0].close)
            skipped = len(tasks) * attempts - len(waiting)
            able = installed_for(tasks if waiting else (), runners[0].lacking, options.env == "vm")
            waiting = [each for each in waiting if able(each.task)]
            done, effort = run_all(waiting[:most], runners, folder, options.progress)
        changed = (
            f"A task, the policy or a setting has changed. The batch also keeps {many(outdated, 'walk')} from before."
        )
        return CollectResult(
            batch=folder,
            walked=tuple(sorted(done)),
            skipped=skipped,
            invalid={name: reason for name, reason in sorted(done.items()) if reason},
            steps=effort.counts["steps"],
            branches=effort.counts["branches"],
            dropped={reason: effort.counts[reason] for reason in ("repeat", "failed", "not restored")},
            rollbacks=effort.counts["rollbacks"],
            undos=effort.counts["undos"],
            undo_failures=effort.counts["undo failures"],
            seconds=dict(effort.seconds),
            notes=(*[changed] * bool(outdated), *sorted(effort.notes)),
        )


def _checked_size(size: tuple[int, int]) -> tuple[int, int]:
    match size:
        case (int(width), int(height)) if 320 <= width <= 3840 and 240 <= height <= 2160:
            return width, height
    raise Error(f"screen_size should be a width and a height, from 320x240 to 3840x2160; found {size!r}.")


def _environment(kind: str, size: tuple[int, int], memory: float, image: Path) -> Desktop | VirtualMachine | Terminal:
    """It says what this machine lacks."""
    if kind == "terminal":
        return Terminal(memory)
    return Desktop(size, memory) if kind == "desktop" else VirtualMachine(size, image)


def _agent(options: CollectOptions, meter: Meter | None, size: tuple[int, int] | None) -> tuple[Agent | None, Json]:
    """With what tells it from another, on any machine. A terminal has no `size`."""
    policy, url, name = options.policy, options.model, options.model_name
    if policy is not None and (url or not callable(policy)):
        raise Error("Pass either a policy, which is a function of the state, or a model.")
    if policy is not None:
        return CalledPolicy(policy), {"model": name, "code": policy_fingerprint(policy)}
    if not url:
        if name:
            raise Error("--model-name needs --model, the address of its server.")
        return None, {}
    replies, coordinates, temperature = options.replies, options.coordinates, options.temperature
    if replies not in REPLY_STYLES or coordinates not in (None, *COORDINATES):
        raise Error(f"replies is one of {', '.join(REPLY_STYLES)}, and coordinates one of {', '.join(COORDINATES)}.")
    chat = Chat(url, name, KEY, meter, options.max_tokens)
    policy_with = partial(ModelPolicy, chat, replies, temperature=temperature)
    coordinates = coordinates or (coordinates_of(chat.name, policy_with, size) if size else "pixels")
    described = {"model": chat.name, "replies": replies, "coordinates": coordinates, "temperature": float(temperature)}
    return policy_with(coordinates), described


def _judge(options: CollectOptions, agent: Agent | None, meter: Meter | None) -> ModelJudge | None:
    url, name = options.judge, options.judge_name
    if name and not url:
        raise Error("--judge-name needs --judge, the address of its server.")
    if not url and isinstance(agent, ModelPolicy):  # a chat of its own, as what is refused to it is not to the policy
        url, name, key = options.model, agent.chat.name, KEY
    elif url:
        key = options.key_variable(url, JUDGE_KEY)
    else:
        return None
    chat = Chat(str(url), name, key, meter, options.max_tokens)
    return ModelJudge(chat) if chat.name else None


@contextmanager
def _alone_in(batch: Path) -> Iterator[None]:
    try:
        (lock := FileLock(path := batch / ".collecting")).acquire(timeout=0)
    except Timeout:
        advice = "Wait for it, or name another folder. For several walks at once, use --workers."
        raise Error(f"Another collect is at work in {batch}. {advice}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows keeps a file that is open
            path.unlink()
        lock.release()


def _not_yet_walked(
    tasks: Sequence[RunnableTask], attempts: int, batch: Path, settings: WalkSettings
) -> tuple[list[Attempt], int]:
    """With how many walks are there of those very attempts, but made otherwise.

    What a killed run left unfinished is removed, and walked again.
    """
    there = defaultdict[object, list[Json]](list)
    for folder in batch.glob("[!.]*/"):
        with suppress(OSError):  # such as another user's folder
            if was_never_begun(folder):
                shutil.rmtree(folder)
    for path in batch.glob("*/walk.json"):
        with suppress(ValueError, AttributeError, TypeError):
            said = json.loads(path.read_bytes())
            if said.get("finished") is False and said.get("source") == SOURCE and not is_being_recorded(path.parent):
                shutil.rmtree(path.parent)
            elif not path.parent.name.startswith("."):
                there[normal_key(str(said.get("recording_id"))), said.get("pool"), said.get("attempt")].append(said)
    waiting, outdated = [], 0
    for more, task in product(range(attempts), tasks):
        said, number, now = task.fields, (task.fields.attempt or 1) + more, settings.fields_for(task)
        earlier = there[normal_key(str(said.split_key)), said.pool, number]
        # Each is judged by what it records, which for another program's walk may be little.
        if not any(all(walk.get(key) in (None, now.get(key)) for key in _SAME_WALK) for walk in earlier):
            name = said.trajectory_id and said.trajectory_id + f"-a{number}" * (more > 0)
            if not name or (earlier and (batch / folder_name(name)).exists()):
                # The suffix keeps it apart from another walk of the same task, also in another batch.
                name = f"{said.trajectory_id or said.split_key}-a{number}-{uuid.uuid4().hex[:6]}"
            waiting.append(Attempt(task, number, name))
            outdated += len(earlier)
    return waiting, outdated
