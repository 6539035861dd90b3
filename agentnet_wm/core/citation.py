"""What a researcher cites: which revision, and which of its rows. Neither depends on where the dataset lies."""

import hashlib
from collections.abc import Iterable


def revision_digest(digests: Iterable[str]) -> str:
    """Of one dataset, or of several that are read as one, in any order."""
    first, *others = in_order = sorted(set(digests))
    return _sha256(in_order) if others else first


def selection_fingerprint(digest: str, notices_left_out: bool = False, ids: Iterable[str] | None = None) -> str:
    """`ids` is None for all the rows, so that `info` need not read them."""
    which = ["all rows"] if ids is None else ["these rows", *sorted(ids)]
    return _sha256([digest, "without notices" if notices_left_out else "with notices", *which])[:16]


def _sha256(lines: Iterable[str]) -> str:
    return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


CREDITS = {
    "androidcontrol": (
        "AndroidControl, by Li and others at Google Research (arXiv:2406.03679), under the Apache License 2.0"
    ),
    "aitw": (
        "Android in the Wild, by Rawles and others at Google Research (arXiv:2307.10088). The repository that "
        "describes it is under the Apache License 2.0, and names no other licence for the data"
    ),
    "gui-odyssey": "GUI-Odyssey, by OpenGVLab (arXiv:2406.08451), under CC BY 4.0",
    "gui360": "GUI-360, by its authors (arXiv:2511.04307), under the MIT License",
}
"""For the public datasets that `append` reads, by the `source` of their walks."""
