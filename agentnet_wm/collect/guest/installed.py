"""What is installed on this system. The collector also asks this of its own machine, which a sandbox sees."""

import re
from pathlib import Path

_STATUS = Path("/var/lib/dpkg/status")


def packages() -> dict[str, str]:
    """Their versions, by name. It is empty on a system that is not Debian's kind."""
    entries = _STATUS.read_text(errors="replace").split("\n\n") if _STATUS.exists() else []
    listed = (dict(re.findall(r"^(Package|Status|Version): (.*)", entry, re.MULTILINE)) for entry in entries)
    return {each["Package"]: each["Version"] for each in listed if each.get("Status", "").endswith(" installed")}


def lacking(needs: list[str]) -> list[str]:
    """Each is a path or a package's name. Where packages have other names, only paths can be told."""
    there = packages()
    return [need for need in needs if (not Path(need).exists() if need[0] == "/" else there and need not in there)]
