"""The files of a dataset that has no log, at one revision: which of them hold its rows, and what they are called."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from blake3 import blake3
from fsspec.utils import glob_translate
from pydantic import JsonValue

from agentnet_wm.core.errors import CacheError, Error, RevisionError
from agentnet_wm.core.labels import Split
from agentnet_wm.formats.layout import is_junk
from agentnet_wm.formats.yaml_text import yaml_mapping
from agentnet_wm.screens.image_files import SCREEN_SUFFIXES
from agentnet_wm.stores.cache import read_cached
from agentnet_wm.stores.store import CARD, CARD_SIGN, FRONT_MATTER, PlainFile, PlainView, Store, check_small

SPLIT_NAMES: dict[str, Split] = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
}  # fmt: skip

_SAVED = re.compile(r"(.*/)?data-\d+-of-\d+\.arrow")  # by `save_to_disk`
_EPISODES = re.compile(r"(^|/)(desktop|mobile|browser|web)/use/")
_NAMED_BY_ROWS = re.compile(rf"\.({'|'.join(SCREEN_SUFFIXES)}|xml|txt|tsv|json|tar|gz|tgz|zip)\Z", re.IGNORECASE)


class Declared(NamedTuple):
    """Some of a split's files, as a card names them."""

    split: str
    path: str
    pattern: re.Pattern[str]


@dataclass(frozen=True)
class ForeignFiles:
    store: Store
    view: PlainView
    cache_dir: Path

    @property
    def location(self) -> str:
        return self.store.location

    @contextmanager
    def open(self, file: PlainFile) -> Iterator[BinaryIO]:
        try:
            with self.store.open_plain(self.view.commit, file) as opened:
                yield opened
        except CacheError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{self.location}: {file.name} cannot be read ({error}).") from error

    def cache_path(self, file: PlainFile, *what: object) -> Path:
        """For something that is worked out from `file`. Every revision that has the file shares it."""
        return self.cache_dir / "tables" / blake3(repr((file.version, what)).encode()).hexdigest(16)

    @cached_property
    def others_digest(self) -> str:
        """Of every file that a row might name by its path."""
        others = sorted((file.name, file.version) for file in self.view.files if _NAMED_BY_ROWS.search(file.name))
        return blake3(repr(others).encode()).hexdigest()

    def data_files(self) -> dict[PlainFile, str | None]:
        """Those that hold the rows, each with what the card or its name says of its split. It may be no file."""
        shown = (file for file in self.view.files if not any(map(is_junk, file.name.split("/"))))
        parquet = sorted((file for file in shown if file.name.lower().endswith(".parquet")), key=_in_order)
        saved = sorted((file for file in self.view.files if _SAVED.fullmatch(file.name)), key=_in_order)
        # CUA-Lite keeps single screens beside its episodes.
        parquet = [file for file in parquet if _EPISODES.search(file.name)] or parquet or saved
        # Parts under a card of ours are uncommitted, or have lost their log and with it their notices.
        if not parquet or CARD_SIGN in self._card():
            return {}
        declared = {
            file: _split_in(split) or split
            for split, _, pattern in declared_in(self.configs())
            for file in parquet
            if pattern.match(file.name)
        }
        files = [file for file in parquet if file in declared] or _in_data_folder(parquet) or parquet
        named = {file: declared.get(file) or _split_in(file.name) for file in files}
        # Beside train and test, the rule would put most of an `eval` into train.
        return {file: split or file.name for file, split in named.items()} if any(named.values()) else named

    def configs(self) -> list[dict[str, JsonValue]]:
        """The card's default config or, if it has none, all its configs."""
        configs = [config for config in listed(self.header().get("configs")) if isinstance(config, dict)]
        return [each for each in configs if each.get("default") or each.get("config_name") == "default"] or configs

    def round_tags(self) -> Iterator[tuple[int, "ForeignFiles"]]:
        numbers = sorted(filter(None, map(round_named, self.view.tags)))
        views = ((number, self.store.plain_view(f"round{number}")) for number in numbers)
        return ((number, ForeignFiles(self.store, view, self.cache_dir)) for number, view in views if view)

    def header(self) -> dict[str, JsonValue]:
        """The YAML at the top of its card."""
        return self._header

    def features_of(self, file: PlainFile) -> JsonValue:
        """The columns, as the card gives them for the config that has this file."""
        own = [each for each in self.configs() if any(d.pattern.match(file.name) for d in declared_in([each]))]
        name = own[0].get("config_name", "default") if own else "default"
        infos = (info for info in listed(self._header.get("dataset_info")) if isinstance(info, dict))
        return next((info.get("features") for info in infos if info.get("config_name", "default") == name), None)

    @cached_property
    def _header(self) -> dict[str, JsonValue]:
        front = FRONT_MATTER.match(self._card())
        return yaml_mapping(front[1] if front else "", f"{self.location}: {CARD}")

    def _card(self) -> str:
        def fetch(folder: Path) -> Path:
            check_small(self.location, CARD, card.size)
            with self.open(card) as file:
                (folder / CARD).write_bytes(file.read())
            return folder / CARD

        for card in (file for file in self.view.files if file.name == CARD):
            return read_cached(self.cache_path(card), fetch, lambda path: path.read_text("utf-8-sig", "replace"))
        return ""


def files_at(store: Store, revision: str | None, cache_dir: Path) -> tuple[ForeignFiles, int | None]:
    """With the last round to take, where `revision` is no tag and can only be told from the rows."""
    if (view := store.plain_view(revision)) is not None:
        return ForeignFiles(store, view, cache_dir), None
    newest = ForeignFiles(store, store.plain_view(None) or PlainView(()), cache_dir)
    if (number := round_named(revision or "")) is None and newest.data_files():
        known = f"Its tags: {', '.join(newest.view.tags)}." if newest.view.tags else 'Expected one such as "round2".'
        raise RevisionError(f"{store.location} has no revision {revision!r}. {known}")
    return newest, number


def round_named(name: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"round(0|[1-9][0-9]{0,8})", name)) else None


def _in_order(file: PlainFile) -> list[str]:
    """So that part-10 follows part-9."""
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", file.name)]


def _in_data_folder(files: list[PlainFile]) -> list[PlainFile]:
    return [file for file in files if file.name.startswith("data/")]


def _split_in(name: str) -> Split | None:
    found = {SPLIT_NAMES.get(word) for word in re.findall("[a-z]+", name.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def declared_in(configs: list[dict[str, JsonValue]]) -> Iterator[Declared]:
    for config in configs:
        folder = f"{str(config['data_dir']).rstrip('/')}/" if config.get("data_dir") else ""
        for files in listed(config.get("data_files", "**" if folder else None)):
            split, paths = (files.get("split"), files.get("path")) if isinstance(files, dict) else ("", files)
            for path in (folder + path for path in listed(paths) if isinstance(path, str)):
                whole_stars = re.sub(r"(?<=[^/*])\*\*+", "*", re.sub(r"\*\*+(?=[^/*])", "**/*", path))
                pattern = glob_translate(posixpath.normpath(re.sub(r"\*{3,}", "**", whole_stars)).lstrip("/"))
                yield Declared(str(split or ""), path, re.compile(pattern))


def listed(value: JsonValue) -> list[JsonValue]:
    return value if isinstance(value, list) else [value]
