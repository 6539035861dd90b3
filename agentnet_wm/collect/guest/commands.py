"""What a desktop and a terminal both do for a task: set it up, check it, and list its files."""

import base64
import hashlib
import json
import os
import select
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

HOME = Path("/home/user")
VARIABLES = {
    "HOME": str(HOME),
    "USER": "user",
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
}

_LONG_AGO = 1_704_110_400  # file managers and `ls` show a file's time
_MOST_FILES, _MOST_BYTES = 400, 20_000
_MOST_OUTPUT = 6000
_LARGEST_PIPE = 1 << 20


class TaskCommands:
    """Each public method is a request."""

    _patience: float = 1
    """It multiplies every time limit."""
    _folders: tuple[Path, ...] = (HOME,)

    def __init__(self) -> None:
        os.environ.clear()
        os.environ.update(VARIABLES)
        os.chdir(HOME)

    def make(self, path: str, text: str) -> bytes:
        from .documents import made

        return made(path, text)

    def prepare(
        self, files: dict[str, str], made: list[str], setup: list[str], launch: list[str], seconds: float
    ) -> str:
        """Returns a digest of the home folder as the set-up left it, but for what is `made`, which holds the time."""
        write_files(HOME, files)
        for number, command in enumerate(setup, 1):
            status, said = self._run(command, seconds)
            if status:
                raise RuntimeError(f"set-up command {number} ended with status {status}: {said}")
        digest = hashlib.sha256()
        for path in sorted([HOME, *HOME.rglob("*")]):
            os.utime(path, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)
            content = b"" if str(path.relative_to(HOME)) in made else _content(path)
            digest.update(os.fsencode(path) + b"\0" + hashlib.sha256(content).digest())
        for number, command in enumerate(launch, 1):
            self._launch(number, command, seconds)
        return digest.hexdigest()

    def check(self, commands: list[str], seconds: float) -> list[bool]:
        return [self._run(command, seconds)[0] == 0 for command in commands]

    def files(self) -> bytes:
        """The start of each, by its path, as JSON."""
        paths = [path for folder in self._folders for path in sorted(folder.rglob("*")) if path.is_file()][:_MOST_FILES]
        return json.dumps({str(path): _content(path, _MOST_BYTES).decode(errors="replace") for path in paths}).encode()

    def _launch(self, number: int, command: str, seconds: float) -> None:
        raise RuntimeError("there is no desktop to launch a program on")

    def _run(self, command: str, seconds: float) -> tuple[int, str]:
        with Running(command) as running:
            if (status := running.finish(seconds * self._patience)) is None:
                raise RuntimeError(f"a command of the task did not end within {seconds * self._patience:g} s")
            return status, running.last_line


class Running:
    """A command, and the end of what it has printed. The rest is dropped as it comes, so it takes no memory."""

    def __init__(self, command: str, **options: Any) -> None:
        self._pipe, far_end = os.pipe()
        try:
            self._process = subprocess.Popen(
                ["bash", "-c", command], stdout=far_end, stderr=far_end, start_new_session=True, **options
            )
        finally:
            os.close(far_end)
        self._ended, self._tail = os.pidfd_open(self._process.pid), b""
        self._open = [self._pipe]

    @property
    def output(self) -> str:
        return "[...]\n" * (len(self._tail) > _MOST_OUTPUT) + self._tail[-_MOST_OUTPUT:].decode(errors="replace")

    @property
    def last_line(self) -> str:
        return self.output.strip().rpartition("\n")[2][:200]

    def wait(self, seconds: float) -> int | None:
        """Returns its status, if it has ended by then."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            has_ended = self._ended in select.select([self._ended, *self._open], [], [], left)[0]
            if select.select(self._open, [], [], 0)[0]:
                self._read()
            if has_ended:
                return self._process.wait()
        return None

    def finish(self, seconds: float) -> int | None:
        """If it has not ended by then, it is killed."""
        if (status := self.wait(seconds)) is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        return status

    def read_to_the_end(self) -> None:
        while self._open:
            self._read()

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._ended)
        # What it has left running may print on, and must neither wait nor die of that.
        if self._open:
            threading.Thread(target=self._close, daemon=True).start()
        else:
            self._close()

    def _read(self) -> None:
        more = os.read(self._pipe, _LARGEST_PIPE)
        self._tail, self._open = (self._tail + more)[-_MOST_OUTPUT - 1 :], self._open if more else []

    def _close(self) -> None:
        self.read_to_the_end()
        os.close(self._pipe)


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(base64.b64decode(content))


def _content(path: Path, most: int = -1) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(most)
    return b""
