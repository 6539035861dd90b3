"""Several walks at once: in threads that each own an environment, or on a Ray cluster."""

import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, wait
from contextlib import closing, suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from queue import Empty, SimpleQueue

import loky

from agentnet_wm.collect.environments.protocol import Environment, Installed
from agentnet_wm.collect.explorer import Explored
from agentnet_wm.collect.halts import halting
from agentnet_wm.collect.judging import ModelJudge
from agentnet_wm.collect.model_policy import ModelPolicy
from agentnet_wm.collect.walk_settings import WalkSettings
from agentnet_wm.collect.walker import Attempt, Effort, Walker
from agentnet_wm.core.errors import Error
from agentnet_wm.core.version import __version__
from agentnet_wm.core.work import RayCluster, Threads, progress_bar

MakeEnvironment = Callable[[], Environment]

_WORKERS_A_CORE = 4  # a worker waits for its screen to settle most of the time
_A_WORKERS_BYTES = 5 << 29  # for its main desktop and the copy


class Here:
    def __init__(self, env: Environment, settings: WalkSettings, batch: Path) -> None:
        self._env, self._settings, self._batch, self.effort = env, settings, batch, Effort()

    def walk(self, attempt: Attempt, stop: threading.Event) -> str | None:
        """Returns why the walk is invalid, if it is."""
        return Walker(self._env, attempt, self._settings, self.effort, stop).walk(self._batch)

    def lacking(self, needs: list[str]) -> list[str]:
        return self._env.lacking(needs) if isinstance(self._env, Installed) else []

    def close(self) -> None:
        self._env.close()


class OnRay:
    """A walk's files come back with its result, so the nodes need no shared disk."""

    def __init__(self, cluster: RayCluster, make: MakeEnvironment, settings: WalkSettings, batch: Path) -> None:
        self._ray, self._make, self._settings, self._batch, self.effort = cluster.ray, make, settings, batch, Effort()

    def walk(self, attempt: Attempt, stop: threading.Event) -> str | None:
        ray = self._ray
        sent = ray.remote(_walk_sent).remote(self._make, attempt, self._settings, __version__)
        while not ray.wait([sent], timeout=0.2)[0]:
            if stop.is_set():
                ray.cancel(sent, force=True)
                raise CancelledError
        try:
            reason, effort, name, files = ray.get(sent)
        except ray.exceptions.RayError as error:
            if isinstance(refusal := getattr(error, "cause", None), Error):
                raise refusal from None
            raise Error(f"Ray could not walk {attempt.trajectory_id}. Is agentnet-wm on every node? {error}") from None
        shutil.rmtree(hidden := self._batch / f".{name}", ignore_errors=True)
        for path, data in files.items():
            (hidden / path).parent.mkdir(parents=True, exist_ok=True)
            (hidden / path).write_bytes(data)
        hidden.rename(self._batch / name)
        add(self.effort, effort)
        return reason if reason is None else str(reason)

    def lacking(self, needs: list[str]) -> list[str]:
        """On one node, which stands for all."""
        try:
            return list(self._ray.get(self._ray.remote(_lacking_there).remote(self._make, needs)))
        except self._ray.exceptions.RayError:
            return []  # the first walk will say what is wrong

    def close(self) -> None:
        """Each walk has an environment of its own."""


Runner = Here | OnRay


def _lacking_there(make: MakeEnvironment, needs: list[str]) -> list[str]:
    with halting(), closing(make()) as env:
        return env.lacking(needs) if isinstance(env, Installed) else []


def _walk_sent(
    make: MakeEnvironment, attempt: Attempt, settings: WalkSettings, version: str
) -> tuple[str | None, Effort, str, dict[Path, bytes]]:
    if version != __version__:
        raise Error(f"A node has agentnet-wm {__version__}, and the collector has {version}.")
    for role in (settings.agent, settings.judge):
        if isinstance(role, ModelPolicy | ModelJudge):
            role.chat.check_key()
    with halting(), tempfile.TemporaryDirectory() as batch:
        with closing(Here(make(), settings, Path(batch))) as runner:
            reason = runner.walk(attempt, threading.Event())
        [folder] = Path(batch).iterdir()
        files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    return reason, runner.effort, folder.name, files


def workers_that_fit(root: Path = Path("/")) -> int:
    """In a container, the machine's cores and free memory are not all ours."""
    free = []
    with suppress(OSError):
        free += [int(kb) << 10 for kb in re.findall(r"MemAvailable: *(\d+)", (root / "proc/meminfo").read_text())]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free.append(int((root / "sys/fs/cgroup" / limit).read_text()))
    return max(1, min(_WORKERS_A_CORE * int(loky.cpu_count()), min(free, default=0) // _A_WORKERS_BYTES))


def add(total: Effort, more: Effort) -> Effort:
    total.counts.update(dict(more.counts))
    total.notes |= more.notes
    for part, seconds in dict(more.seconds).items():
        total.seconds[part] += seconds
    return total


def run_all(
    attempts: Sequence[Attempt], runners: Sequence[Runner], batch: Path, progress: bool
) -> tuple[dict[str, str | None], Effort]:
    """Each walk's id, with why it is invalid. However this ends, it leaves no process."""
    waiting, done = SimpleQueue[Attempt](), dict[str, str | None]()
    explored, reading = Explored(batch), threading.Lock()
    for attempt in attempts:
        waiting.put(attempt)

    def work(runner: Runner, stop: threading.Event) -> None:
        with closing(runner), suppress(Empty):
            while True:
                attempt = waiting.get_nowait()
                with reading:
                    attempt = replace(attempt, explored=explored.so_far())
                done[attempt.trajectory_id] = runner.walk(attempt, stop)

    def total() -> Effort:
        return reduce(add, (runner.effort for runner in runners), Effort())

    with progress_bar("Walking", len(attempts), progress, "walk") as bar, Threads(len(runners)) as pool:
        try:
            running = {pool.submit(work, runner, pool.stopping) for runner in runners}
            while running:
                finished, running = wait(running, 0.5, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                counts = total().counts
                bar.set_postfix_str(
                    f"{counts['branches']:,} branches, {counts['undo failures']:,} undo failures", refresh=False
                )
                bar.update(len(done) - bar.n)
        finally:
            pool.stopping.set()
            for runner in runners:
                runner.close()  # which ends whatever its thread is waiting for
    return done, total()
