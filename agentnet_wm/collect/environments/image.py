"""Building the disk image that the `vm` environment boots. It is read-only, so one serves every walk."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from agentnet_wm.collect.environments.packages import DESKTOP, built_in_needs, require
from agentnet_wm.core.errors import Error
from agentnet_wm.stores.cache import cache_root

KERNEL, INITRD, ROOT = "vmlinuz", "initrd.img", "root.squashfs"

_SUITE = "bookworm"
_SYSTEM = ("linux-image-cloud-amd64", "kmod", "lz4")
# The rest of booting comes with the package, on the second disk, so that an image outlives an upgrade.
_INIT = "#!/bin/sh\nmkdir /run/collect && tar -xf /dev/vdb -C /run/collect && exec sh /run/collect/guest/boot.sh\n"
_SETTINGS = {
    "etc/initramfs-tools/conf.d/collect": "MODULES=list\nCOMPRESS=lz4\n",
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\nvirtio_console\nsquashfs\n",
    "collect-init": _INIT,
}
_LEFT_OUT = ("doc", "man", "locale", "help", "info")


def image_folder(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given).expanduser().absolute() if given else cache_root().with_name("agentnet-wm-vm")


def is_built(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (KERNEL, INITRD, ROOT))


def build_image(folder: Path, packages: Iterable[str] = (), mirror: str | None = None) -> None:
    """A Debian system with the desktop, the known applications and `packages`.

    An application that Debian lacks is copied from this machine, if it is there.
    """
    require({"mmdebstrap": "mmdebstrap", "squashfs-tools-ng": "tar2sqfs"}, "Building the image")
    for name in (name for name in packages if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", name)):
        raise Error(f"{name!r} is not the name of a Debian package.")
    suite, sources = (_SUITE, [mirror]) if mirror else _sources_of_this_machine()
    known = [need for need in built_in_needs() if not need.startswith("/")]
    copied = [Path(need) for need in built_in_needs() if need.startswith("/") and Path(need).exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        work = Path(temporary)
        for name, text in _SETTINGS.items():
            (path := work / "settings" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)
        arguments = [
            "--variant=essential",
            "--architectures=amd64",
            f"--include={','.join((*_SYSTEM, *DESKTOP, *known, *packages))}",
            *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in _LEFT_OUT),
            f"--essential-hook=sync-in {shlex.quote(str(work / 'settings'))} /",
            '--customize-hook=mkdir -p "$1/home/user" && touch "$1/etc/machine-id"',
            *(f"--customize-hook=copy-in {path} {path.parent}" for path in copied),
            *(f"--customize-hook=download /{name} {shlex.quote(str(work / name))}" for name in (KERNEL, INITRD)),
        ]
        with subprocess.Popen(["mmdebstrap", *arguments, suite, "-", *sources], stdout=subprocess.PIPE) as system:
            packed = subprocess.run(
                ["tar2sqfs", "--quiet", "--no-xattr", "--compressor=lz4", work / ROOT], stdin=system.stdout
            )
        if system.returncode or packed.returncode:
            raise Error("The image could not be built. The lines above say why.")
        for name in (KERNEL, INITRD, ROOT):
            (work / name).replace(folder / name)


def _sources_of_this_machine() -> tuple[str, list[str]]:
    listing = ["apt-get", "indextargets", "--format", "$(ORIGIN) $(REPO_URI) $(RELEASE)"]
    said = subprocess.run(listing, capture_output=True, text=True).stdout if shutil.which("apt-get") else ""
    found = sorted(set(re.findall(r"^Debian (\S+) (\S+)$", said, re.MULTILINE)))
    if not (suites := [suite for _, suite in found if "-" not in suite]):
        raise Error("This machine has no Debian package source. Run `apt-get update`, or name one with --mirror.")
    return suites[0], [f"deb {address} {suite} main" for address, suite in found if suite.startswith(suites[0])]
