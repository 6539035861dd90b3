"""From what a user typed to a store."""

import os
import re
from pathlib import Path

from agentnet_wm.core.errors import Error
from agentnet_wm.stores.folder import Folder
from agentnet_wm.stores.log import entry_path
from agentnet_wm.stores.store import Store
from agentnet_wm.stores.tree import TreeStore

Location = str | os.PathLike[str]

_REPO_ID = r"\w(?:[\w.-]{0,94}\w)?/\w(?:[\w.-]{0,94}\w)?"


def store_at(location: Location, cache_dir: Location | None = None, token: str | None = None) -> Store:
    """A folder, unless the location is a URL: a mistyped folder never publishes."""
    if _may_be_a_repo(location) and (not Path(location).parent.is_dir() or _was_on_the_hub(str(location), cache_dir)):
        raise Error(
            f"{location} could mean a folder or a dataset on the Hub. "
            f"Write ./{location} for the folder, or hf://datasets/{location} for the Hub."
        )
    if Path(location).parts[:1] in (("hf:",), ("s3:",)) and "://" not in str(location):
        raise Error(f"{location} is not a location. Give a URL as text: a Path drops one slash.")
    if not isinstance(location, str) or "://" not in location:
        return TreeStore(Folder(Path(location)))
    if location.startswith("file://"):
        return TreeStore(Folder(Path(location.removeprefix("file://"))))
    # Imported only now, to keep `info` on a folder quick.
    from agentnet_wm.stores.cache import cache_root

    if not location.startswith("hf://"):
        from agentnet_wm.stores.objects import Objects

        return TreeStore(Objects(location, cache_root(cache_dir)))
    from agentnet_wm.stores.hub import HubStore

    match = re.fullmatch(f"hf://datasets/({_REPO_ID})/?", location, re.ASCII)
    if not match or re.search(r"--|\.\.|\.git$", match[1]):
        raise Error(f"{location} is not a location. Expected a folder or hf://datasets/org/name.")
    return HubStore(match[1], cache_root(cache_dir), token)


def store_to_read(location: Location, cache_dir: Location | None = None, token: str | None = None) -> Store:
    """Readers may also say `org/name`. A folder of that name wins only if it holds a dataset."""
    on_hub = _may_be_a_repo(location) and not holds_dataset(Path(location))
    return store_at(f"hf://datasets/{location}" if on_hub else location, cache_dir, token)


def _may_be_a_repo(location: Location) -> bool:
    return isinstance(location, str) and bool(re.fullmatch(_REPO_ID, location, re.ASCII))


def _was_on_the_hub(repo_id: str, cache_dir: Location | None) -> bool:
    """By what this machine has read or written. Asking the Hub would tell it the names of the user's folders."""
    from huggingface_hub import constants

    from agentnet_wm.stores.cache import cache_root
    from agentnet_wm.stores.hub_cache import SeenFiles, SeenLogs

    where = cache_root(cache_dir), constants.ENDPOINT, repo_id
    return bool((logs := SeenLogs(*where)).last_seen) or SeenFiles(*where).newer_than(logs)


def holds_dataset(folder: Path) -> bool:
    """Ours, or Parquet files where a dataset has them."""
    patterns = ("*.parquet", "*/*.parquet", "*/*/*.parquet", "data-*.arrow", "*/data-*.arrow")
    return has_log(folder) or any(path for pattern in patterns for path in folder.glob(pattern))


def has_log(folder: Path) -> bool:
    return (folder / entry_path(1)).exists()


def no_dataset(store: Store, given: Location) -> Error:
    also = f", nor in the folder {given}" if store.repo_id == given else ""
    hint = " If it is private, log in with `hf auth login` or set HF_TOKEN." if store.repo_id else ""
    return Error(f"There is no agentnet-wm dataset at {store.location}{also}, and no other of Parquet files.{hint}")
