"""A bubblewrap sandbox with the helper in it. It has no network, and no view of the user's files."""

import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentnet_wm.collect.environments.helper import GUEST, Helper
from agentnet_wm.collect.guest.installed import packages
from agentnet_wm.collect.halts import Halt
from agentnet_wm.core.errors import Error

MEMORY = 2
"""In GB, unless the user says otherwise."""

# What programs need of the system. The rest of /etc may hold the owner's names and keys.
_SHOWN = (
    "/usr", "/etc/alternatives", "/etc/fonts", "/etc/gimp", "/etc/gtk-3.0", "/etc/ld.so.cache", "/etc/libreoffice",
    "/etc/magic", "/etc/mime.types", "/etc/X11", "/etc/xdg", "/var/cache/fontconfig", "/var/lib/libreoffice",
    "/var/lib/openbox", "/var/spool/libreoffice",
)  # fmt: skip
_WRITABLE = ("/home/user", "/tmp", "/var/tmp", "/dev/shm")
_ROOM = 256 << 20  # in each of those. It is fixed, since file managers show the free space.
_MOST_THREADS = 2000
_LOOK_EVERY = 0.2  # seconds
_USE = re.compile(rb"^(RssAnon|RssShmem|VmSwap|Threads):\s*(\d+)", re.MULTILINE)
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class Sandbox:
    """It starts any number of them, all alike."""

    def __init__(self, memory: float, *arguments: str) -> None:
        """`arguments` are the helper's."""
        self._command = [*_working_command(), "/usr/bin/python3", "-B", "-m", "guest", "sandbox", *arguments]
        self._memory, self._boxes = memory, list[_Box]()

    def start(self) -> Helper:
        self._boxes.append(box := _Box(self._command, self._memory))
        return box.helper

    def keep_only(self, *helpers: Helper) -> None:
        for box in [box for box in self._boxes if box.helper not in helpers]:
            box.stop()
            box.helper.close()
            self._boxes.remove(box)

    def stop(self) -> None:
        for box in self._boxes[:]:
            box.stop()


class _Box:
    def __init__(self, command: list[str], memory: float) -> None:
        self.helper, self._memory, self._stopped = Helper(patience=1), memory, threading.Event()
        with self.helper.far_end as far_end:
            try:
                # Its own process can be seen from inside, so even that gets no variable.
                end, nowhere = far_end.fileno(), subprocess.DEVNULL
                self._process = subprocess.Popen(
                    command, stdin=end, stdout=end, stderr=nowhere, env={}, start_new_session=True
                )
            except OSError as error:
                raise Halt(f"A sandbox could not be started ({error.strerror}).") from None
        if (root := self.helper.descriptor()) is None:
            self.stop()
            raise Halt("A sandbox ended as it started. Check that this machine has memory and processes to spare.")
        threading.Thread(target=self._watch, args=(root,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._process.kill()  # and with the sandbox's first process goes every other
        self._process.wait()

    def _watch(self, root: int) -> None:
        """A user can seldom make a cgroup. An rlimit counts one process's memory, and none of root's processes."""
        while not self._stopped.wait(_LOOK_EVERY):
            if excess := _excess(f"/proc/self/fd/{root}", self._memory):
                self.helper.why_ended = f"the sandbox was stopped, as it {excess}"
                self.stop()
        os.close(root)


def _excess(root: str, memory: float) -> str | None:
    threads = taken = 0
    with suppress(OSError):  # it has ended
        for room in (os.statvfs(root + folder) for folder in _WRITABLE):
            taken += (room.f_blocks - room.f_bfree) * room.f_frsize
        for process in (each for each in Path(root, "proc").iterdir() if each.name.isdigit()):
            with suppress(OSError):
                use = {name: int(count) for name, count in _USE.findall((process / "status").read_bytes())}
                threads += use.pop(b"Threads", 0)
                taken += sum(use.values()) << 10
            if threads > _MOST_THREADS:
                return f"had more than {_MOST_THREADS:,} processes and threads"
    return f"took more than the {memory:g} GB of --sandbox-memory" if taken > memory * 2**30 else None


def _working_command() -> list[str]:
    """Before version 0.7, bubblewrap cannot size a folder. The limit on memory then bounds the files."""
    for command in (_command("--size", str(_ROOM)), _command()):
        trial = subprocess.run([*command, "/usr/bin/true"], capture_output=True, text=True, errors="replace", env={})
        if not trial.returncode:
            return command
    refusal = f"A task cannot be isolated on this machine, so none is started ({trial.stderr.strip()})."
    if not (_APPARMOR.exists() and _APPARMOR.read_text().strip() == "1"):
        raise Error(f"{refusal} Allow unprivileged user namespaces, or use --env vm.")
    profile = f"abi <abi/4.0>, profile bwrap {Path(command[0]).resolve()} flags=(unconfined) {{ userns, }}"
    raise Error(
        f"{refusal} AppArmor keeps bubblewrap from making user namespaces. Use --env vm, or allow that with:\n"
        f"echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
    )


def _command(*sized: str) -> list[str]:
    links = (Path("/", name) for name in ("bin", "sbin", "lib", "lib64"))
    return [
        str(shutil.which("bwrap")),
        *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--uid", "1000", "--gid", "1000", "--hostname", "desktop", "--proc", "/proc", "--dev", "/dev"),
        *("--ro-bind", "/proc/sys", "/proc/sys"),  # or a task of root's could change the kernel's settings
        *(word for path in _SHOWN for word in ("--ro-bind-try", path, path)),
        *(word for path in links if path.is_symlink() for word in ("--symlink", str(path.readlink()), str(path))),
        *(word for path in (GUEST / "etc").iterdir() for word in ("--ro-bind", str(path), f"/etc/{path.name}")),
        *(word for path in _WRITABLE for word in (*sized, "--tmpfs", path)),
        *("--ro-bind", str(GUEST), "/run/collect/guest", "--chdir", "/run/collect"),
        *("--remount-ro", "/dev", "--remount-ro", "/"),
    ]


@cache
def system_packages() -> dict[str, str]:
    """The sandbox sees all of them."""
    return packages()
