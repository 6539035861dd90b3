"""A desktop in a QEMU virtual machine with no network. It undoes by snapshot, in the same time at any depth."""

import hashlib
import json
import os
import socket
import subprocess
import tarfile
import tempfile
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from agentnet_wm.actions.gestures import Action
from agentnet_wm.collect.environments.helper import GUEST, HelpedDesktop, Helper
from agentnet_wm.collect.environments.image import INITRD, KERNEL, ROOT, is_built
from agentnet_wm.collect.environments.packages import require
from agentnet_wm.collect.environments.protocol import EnvironmentFault
from agentnet_wm.collect.halts import Halt
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.core.errors import Error

_QEMU = "qemu-system-x86_64"
_PATIENCE = {"kvm": 1, "tcg": 8}
_KVM_TRIAL = 8  # seconds for the kernel to start
_MEMORY = "2048"
_BOOTED = "booted"


class VirtualMachine(HelpedDesktop):
    def __init__(self, size: tuple[int, int], image: Path) -> None:
        super().__init__(size)
        self._image = image
        self._process: subprocess.Popen[bytes] | None = None
        self._numbers, self._saved = count(), list[str]()
        require({"qemu-system-x86": _QEMU, "qemu-utils": "qemu-img", "util-linux": "setpriv"}, "The vm environment")
        if not is_built(image):
            raise Error(f"There is no image in {image}. Build it with `agentnet-wm build-vm`.")

    def start(self, task: RunnableTask) -> object:
        self._take(task)
        self._afresh()
        self._install()
        prepared = self._prepare()
        self._settle()
        return {"vm": prepared, "system": _digest_of(self._image / ROOT)}

    def lacking(self, needs: list[str]) -> list[str]:
        self._afresh()
        absent = self._helper.ask("lacking", needs=needs)
        return [need for need in needs if need in absent]

    def _afresh(self) -> None:
        """It boots once, and later tasks start from the snapshot of that."""
        if self._process and self._process.poll() is None and self._helper.is_open:
            self.restore(_BOOTED)
            while self._saved:
                self._command(f"delvm {self._saved.pop()}")
        else:
            try:
                self._boot()
            except (EnvironmentFault, subprocess.CalledProcessError) as fault:
                raise Halt(f"The virtual machine does not start: {fault}.") from None

    def act(self, action: Action) -> None:
        self._send(action)
        self._settle()

    def checkpoint(self) -> object:
        self._command(f"savevm {(name := f'state-{next(self._numbers)}')}")
        self._saved.append(name)
        return name

    def restore(self, saved: object) -> None:
        if not self._helper.is_open:
            raise EnvironmentFault("the desktop ended")
        self._command(f"loadvm {saved}")

    def close(self) -> None:
        if process := self._process:
            process.kill()
            process.wait()

    def _boot(self) -> None:
        self.close()
        accelerator, self._saved = _accelerator(self._image), []
        self._helper, (monitor, far_end) = Helper(_PATIENCE[accelerator]), socket.socketpair()
        # QEMU keeps its files open, so they can go at once, and a kill leaves none behind.
        with (
            tempfile.TemporaryDirectory(dir=_roomy_folder(self._image)) as folder,
            far_end,
            self._helper.far_end as port,
        ):
            with tarfile.open(Path(folder, "guest.tar"), "w") as archive:
                archive.add(GUEST, "guest", filter=_readable_by_all)
            subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", Path(folder, "states"), "1M"], check=True)
            command = [
                *_machine(self._image, accelerator, "quiet root=/dev/vda rootfstype=squashfs init=/collect-init"),
                *("-initrd", str(self._image / INITRD), "-rtc", "base=2024-01-02T12:00:00,clock=vm"),
                *("-drive", f"file={_quoted(self._image / ROOT)},if=virtio,format=raw,readonly=on"),
                *("-drive", f"file={_quoted(Path(folder, 'guest.tar'))},if=virtio,format=raw,readonly=on"),
                *("-drive", f"file={_quoted(Path(folder, 'states'))},if=none,format=qcow2,cache=unsafe,aio={_aio()}"),
                *("-chardev", f"socket,id=helper,fd={port.fileno()}", "-device", "virtio-serial-pci"),
                *("-device", "virtserialport,chardev=helper"),
                *("-chardev", f"socket,id=monitor,fd={far_end.fileno()}", "-mon", "monitor,mode=control"),
            ]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=(port.fileno(), far_end.fileno()), start_new_session=True
            )
            port.close()
            far_end.close()
            monitor.settimeout(120)
            self._monitor = monitor.makefile("rw", encoding="utf-8")
            monitor.close()
            self._ask_qemu("qmp_capabilities")
        self._open(_PATIENCE[accelerator])
        self.tree()  # which loads what reading one takes
        self._command(f"savevm {_BOOTED}")

    def _command(self, line: str) -> None:
        """QEMU reports that these failed as text in a successful reply. No guest can make them fail."""
        if said := self._ask_qemu("human-monitor-command", **{"command-line": line}):
            raise Halt(f"QEMU could not {line}: {said.strip()}. Check that there is room in {self._image}.")

    def _ask_qemu(self, name: str, **arguments: str) -> Any:
        try:
            print(json.dumps({"execute": name, "arguments": arguments}), file=self._monitor, flush=True)
            while not (reply := json.loads(self._monitor.readline())).keys() & {"return", "error"}:
                pass  # an event, or the greeting
        except (OSError, ValueError):
            self.close()
            raise EnvironmentFault("the virtual machine ended") from None
        return reply["return"] if "return" in reply else reply["error"]["desc"]


def _machine(image: Path, accelerator: str, kernel_options: str) -> list[str]:
    return [
        *("setpriv", "--pdeathsig", "KILL", _QEMU, "-accel", accelerator, "-M", "q35", "-m", _MEMORY),
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-sandbox", "on,spawn=deny"),
        *("-kernel", str(image / KERNEL), "-append", f"panic=-1 mitigations=off {kernel_options}"),
    ]


@cache
def _accelerator(image: Path) -> str:
    """/dev/kvm can open and still not run a guest. A kernel with no disk soon gives up, and so ends QEMU."""
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    try:
        trial = subprocess.run(
            [*_machine(image, "kvm", "console=ttyS0"), "-serial", "stdio"],
            input=b"",
            capture_output=True,
            timeout=_KVM_TRIAL,
        )
    except subprocess.TimeoutExpired:
        return "tcg"
    return "kvm" if b"Unable to mount root" in trial.stdout else "tcg"


@cache
def _aio() -> str:
    """QEMU reads a snapshot in thousands of small pieces, and its threads are slow to hand each over.

    Containers often forbid io_uring, and then QEMU may refuse to start with it.
    """
    drive = f"file={_quoted(Path(__file__))},if=none,format=raw,readonly=on,aio=io_uring"
    command = [_QEMU, "-M", "none", "-nodefaults", "-display", "none", "-drive", drive, "-monitor", "stdio"]
    return "threads" if subprocess.run(command, input=b"quit\n", capture_output=True).returncode else "io_uring"


def _roomy_folder(image: Path) -> Path | None:
    """Snapshots are large, and the system's temporary folder may be in memory."""
    return image if os.access(image, os.W_OK) else None


def _readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755
    return member


def _quoted(path: Path) -> str:
    return str(path).replace(",", ",,")


@cache
def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
