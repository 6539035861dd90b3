"""The system packages that collecting needs, by Debian's and Ubuntu's names."""

import os
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from agentnet_wm.collect.applications.records import built_in
from agentnet_wm.collect.guest.documents import MAKERS
from agentnet_wm.collect.tasks import RunnableTask
from agentnet_wm.core.errors import Error
from agentnet_wm.core.text import many

# Each with a program or a file that shows it to be there.
DESKTOP = {
    "xvfb": "Xvfb",
    "openbox": "openbox",
    "dbus-daemon": "/usr/bin/dbus-daemon",
    "at-spi2-core": "/usr/libexec/at-spi2-registryd",
    "python3-dbus": "/usr/lib/python3/dist-packages/dbus",
    "python3-xlib": "/usr/lib/python3/dist-packages/Xlib",
    "fonts-dejavu-core": "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf",
    "adwaita-icon-theme": "/usr/share/icons/Adwaita",
    "shared-mime-info": "update-mime-database",
}


def require(packages: Mapping[str, str], what: str) -> None:
    if missing := [name for name, sign in packages.items() if not _is_there(sign)]:
        raise Error(f"{what} needs more system packages. On Debian or Ubuntu: sudo apt-get install {' '.join(missing)}")


def installed_for(
    tasks: Sequence[RunnableTask], lacking: Callable[[list[str]], list[str]], in_a_vm: bool
) -> Callable[[RunnableTask], bool]:
    """Tells the tasks that can run. It names what the others lack at once, and raises if that leaves none."""
    needs = {need: how for task in tasks for need, how in task.needs.items()}
    absent = lacking(list(needs)) if needs else []

    def can_run(task: RunnableTask) -> bool:
        return task.needs.keys().isdisjoint(absent)

    if left_out := sum(not can_run(task) for task in tasks):
        said = f"{many(left_out, 'task')} cannot run without {how_to_install(absent, needs, in_a_vm)}"
        if left_out == len(tasks):
            raise Error(said)
        warnings.warn(f"Left for a later run: {said}", stacklevel=2)
    return can_run


def how_to_install(absent: Sequence[str], needs: Mapping[str, str | None], in_a_vm: bool) -> str:
    """It starts with their names."""
    packages = [need for need in absent if needs[need] is None]
    named = "".join(f" --package {name}" for name in packages if name not in built_in_needs())
    commands = [f"sudo apt-get install {' '.join(packages)}"] * bool(packages and not in_a_vm)
    commands += [*filter(None, map(needs.get, absent)), *[f"agentnet-wm build-vm{named}"] * in_a_vm]
    return f"{', '.join(absent)}. To install that: {' && '.join(commands)}"


def built_in_needs() -> list[str]:
    """The packages and the folders of the applications that the package knows, and of making files."""
    needs = (need for each in built_in().values() for need in (*each.packages, *each.unpackaged))
    return list(dict.fromkeys([*needs, *(maker.package for maker in MAKERS.values())]))


def _is_there(sign: str) -> bool:
    return Path(sign).exists() if os.sep in sign else bool(shutil.which(sign))
