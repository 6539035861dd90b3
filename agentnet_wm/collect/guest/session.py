"""One desktop: an X server, a window manager, and the programs of one task. Each public method is a request."""

import io
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .commands import VARIABLES, Running, TaskCommands, write_files
from .screen import Framebuffer

HERE = Path(__file__).parent

_VARIABLES = {
    "DISPLAY": ":1",
    "XDG_RUNTIME_DIR": "/tmp/run",
    "XDG_CONFIG_HOME": "/tmp/config",
    "XDG_CACHE_HOME": "/tmp/cache",
    "DBUS_SESSION_BUS_ADDRESS": "unix:path=/tmp/run/bus",
    "GSETTINGS_BACKEND": "memory",
    "GIO_USE_VFS": "local",
    "GTK_OVERLAY_SCROLLING": "0",
    "PATH": f"/tmp/bin:{VARIABLES['PATH']}",
}
_PROFILES = ("config", "cache")  # in /tmp
_OWN_COMMANDS = {"text-of": f'exec /usr/bin/python3 -BI {HERE}/documents.py "$@"'}
_MAXIMISED = '<applications><application type="normal"><maximized>yes</maximized></application>'


class Session(TaskCommands):
    def open(self, width: int, height: int, patience: float) -> None:
        from .hands import Hands

        self._patience, self._noise = patience, list[re.Pattern[str]]()
        os.environ.update(_VARIABLES)
        Path("/tmp/run").mkdir(0o700)
        shutil.copytree(HERE / "config", "/tmp/config", copy_function=shutil.copyfile)
        for folder, _, _ in os.walk("/tmp/config"):
            Path(folder).chmod(0o700)
        usual = Path("/etc/xdg/openbox/rc.xml").read_text().replace("<animateIconify>yes", "<animateIconify>no")
        usual = usual.replace("<titleLayout>N", "<titleLayout>")  # a window's icon may change a while after the rest
        Path("/tmp/run/openbox.xml").write_text(usual.replace("<applications>", _MAXIMISED))
        bus = _start("dbus-daemon", "--session", "--address=unix:path=/tmp/run/bus", "--print-address", piped=True)
        screen = ("-screen", "0", f"{width}x{height}x24", "-dpi", "96", "-fbdir", "/tmp/run", "-s", "0", "-r")
        server = _start("Xvfb", ":1", *screen, "-noreset", "-extension", "GLX", "-displayfd", "1", piped=True)
        for process in (bus, server):
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError(f"{process.args!r} did not start")
        _start("/usr/libexec/at-spi-bus-launcher", "--launch-immediately", "--a11y=1")
        _start("openbox", "--sm-disable", "--config-file", "/tmp/run/openbox.xml")
        self._screen = Framebuffer(Path("/tmp/run/Xvfb_screen0"), width, height, server.pid, patience)
        self._hands = Hands(lambda _: self._screen.wait_until_idle(2 * patience))
        self._screen.settle(0.03, 10)

    def install(self, applications: list[dict[str, Any]]) -> None:
        commands = dict(_OWN_COMMANDS)
        for application in applications:
            os.environ.update(application["variables"])
            commands |= application["commands"]
            self._noise += map(re.compile, application["noise"])
            for name, text in application["profile"].items():
                (path := Path("/tmp/config", name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
        Path("/tmp/bin").mkdir()
        for name, script in commands.items():
            Path("/tmp/bin", name).write_text(f"#!/bin/bash\n{script}\n")
            Path("/tmp/bin", name).chmod(0o755)

    def first_run(self, command: str, seconds: float) -> bytes:
        """Returns the settings and caches that it wrote, as an archive."""
        import tarfile

        before = dict(_stamps(*(Path("/tmp", name) for name in _PROFILES)))
        status, said = self._run(command, seconds)
        if status:
            raise RuntimeError(f"the application's first run ended with status {status}: {said}")
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            for path, stamp in _stamps(*(Path("/tmp", name) for name in _PROFILES)):
                if before.get(path) != stamp:
                    archive.add(path, os.path.relpath(path, "/tmp"), recursive=False)
        return packed.getvalue()

    def unpack(self, data: bytes) -> None:
        subprocess.run(["tar", "-xC", "/tmp"], input=data, check=True)

    def serve(self, files: dict[str, str]) -> None:
        from . import site

        write_files(site.FOLDER, files)
        site.serve()

    def lacking(self, needs: list[str]) -> list[str]:
        from .installed import lacking

        return lacking(needs)

    def act(self, events: list[list[Any]]) -> None:
        self._hands.send(events)

    def settle(self, quiet: float, expected: list[int]) -> list[int]:
        """With the screen that is `expected`, it need not wait to see whether more comes."""
        return self._screen.settle(quiet, 10, expected)

    def pixels(self) -> bytes:
        return self._screen.pixels()

    def tree(self) -> bytes:
        from .accessibility import read_tree

        return read_tree(10 * self._patience, self._noise, is_bare=not self._hands.shown()).encode(errors="replace")

    def _launch(self, number: int, command: str, seconds: float) -> None:
        """Until its window is there. A program that runs without one is given the whole time."""
        before, end = self._hands.windows(), time.monotonic() + seconds * self._patience
        with Running(command) as running:
            while self._hands.windows() <= before and time.monotonic() < end:
                if status := running.wait(0.03):
                    raise RuntimeError(f"launch command {number} ended with status {status}: {running.last_line}")
                if status == 0 and self._screen.is_idle_for(1):
                    return
                time.sleep(0.03 * (status == 0))
        self._screen.settle(0.05, 10)


def _stamps(*places: Path) -> Iterator[tuple[str, tuple[int, int]]]:
    for path in (path for place in places for path in (place, *place.rglob("*"))):
        with suppress(OSError):
            yield str(path), (path.lstat().st_mtime_ns, path.lstat().st_size)


def _start(*command: str, piped: bool = False) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(command, stdout=subprocess.PIPE if piped else None, stderr=subprocess.DEVNULL)
