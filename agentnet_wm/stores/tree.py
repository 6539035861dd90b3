"""A dataset as plain files, in a folder or an object store. A commit creates the next log entry, exclusively."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Protocol

from agentnet_wm.core.errors import Error, OutcomeUnknown
from agentnet_wm.stores.log import PART_PATH, Log, StoredFile, entry_path, texts_in_head
from agentnet_wm.stores.store import (
    AGAIN,
    CARD,
    CARD_SIGN,
    HEAD,
    Listed,
    LostRace,
    PlainFile,
    PlainView,
    Render,
    View,
    as_written,
    card_text,
    is_only_front_matter,
    missing,
    not_ours,
)

PART_FOLDERS = ("data", "index", "walks")
_ENTRY_PATH = r"log/\d{6}\.json"


class Files(Protocol):
    """Every write is whole or absent, and lasts once it has returned."""

    location: str
    remote: bool

    def listing(self, folder: str) -> Iterator[PlainFile]:
        """Each file below `folder`, without what is in hidden folders."""

    def read(self, name: str) -> bytes | None: ...

    def open(self, file: StoredFile) -> AbstractContextManager[BinaryIO]: ...

    def fetch(self, file: StoredFile) -> Path: ...

    def open_plain(self, file: PlainFile) -> AbstractContextManager[BinaryIO]: ...

    def check_writable(self) -> None:
        """Raise if commits here could not be atomic, as far as that can be told without writing."""

    def prepare(self) -> None:
        """Make the place exist, and prove what `check_writable` could not."""

    def put(self, name: str, source: Path) -> None:
        """A part. Its name says what it holds, so one that is there already is not sent again."""

    def create(self, name: str, data: bytes) -> None:
        """Raise an `OSError` if the file exists."""

    def replace(self, name: str, data: bytes) -> None: ...

    def delete(self, names: Iterable[str]) -> None: ...

    def tidy(self) -> None:
        """Remove the temporary files of writes that died."""


class TreeStore:
    repo_id: str | None = None

    def __init__(self, files: Files) -> None:
        self._files = files
        self.location = files.location

    def read(self, revision: str | None) -> View:
        # HEAD.json is read first, as it is written last. So it is never ahead of the log, unless an entry was lost.
        known = texts_in_head(self._files.read(HEAD) or b"")
        sizes = {file.name: file.size for file in self._files.listing("log") if re.fullmatch(_ENTRY_PATH, file.name)}
        last = max([len(known), *(int(name[4:10]) for name in sizes)])

        def text(number: int) -> str:
            if (name := entry_path(number)) not in sizes:
                raise missing(self.location, name)
            # The chain ties the copies in HEAD.json to the last entry, so only that need be fetched.
            if number < len(known) and len(known[number - 1].encode()) == sizes[name] and self._files.remote:
                return known[number - 1]
            return as_written(self._files.read(name))

        def later(number: int) -> str:
            with suppress(Error, OSError):
                return text(number)
            return ""

        log = Log.parse(map(text, range(1, last + 1)), self.location, None if revision == "main" else revision)
        copied = known if tuple(known[: len(log)]) == log.texts else log.texts
        return View(log, later=(*copied[len(log) :], *map(later, range(len(copied) + 1, last + 1))))

    def fetch(self, commit: str | None, file: StoredFile) -> Path:
        return self._files.fetch(file)

    def open(self, commit: str | None, file: StoredFile) -> AbstractContextManager[BinaryIO]:
        return self._files.open(file)

    def small_file(self, commit: str | None, name: str) -> bytes | None:
        return self._files.read(name)

    def listing(self, commit: str | None) -> dict[str, Listed]:
        return {file.name: Listed(file.size) for file in self._files.listing("")}

    def tags(self) -> set[str] | None:
        return None

    def untaggable(self, log: Log) -> list[str]:
        return []

    def plain_view(self, revision: str | None) -> PlainView | None:
        return PlainView(tuple(self._files.listing(""))) if revision in (None, "main") else None

    def open_plain(self, commit: str | None, file: PlainFile) -> AbstractContextManager[BinaryIO]:
        return self._files.open_plain(file)

    def read_for_writing(self) -> View:
        self._files.check_writable()
        if not (log := self.read(None).log):
            # The log is read again, or a first commit landing just now would look like someone else's files.
            foreign = self._foreign()
            if not (log := self.read(None).log) and foreign:
                raise not_ours(self.location, foreign)
        return View(log, card=self._card())

    def check_plan(self, view: View, card: Callable[[], str], public: bool) -> None:
        """It takes any card, and is never public."""

    def prepare(self, view: View, public: bool) -> None:
        self._files.prepare()

    def commit(self, base: View, log: Log, files: Mapping[str, Path], render: Render) -> None:
        is_round = log.entries[-1].kind == "round"
        try:
            if base.card is None and not base.log:
                self._create_first_card(render(base.log, None)[CARD])
            elif not base.log and is_only_front_matter(base.card):
                self._files.replace(CARD, render(base.log, base.card)[CARD].encode())
            # Parts carry their round's number. Any that is here before this round is taken can never be committed.
            leftovers = self._uncommitted(log) if is_round else set()
            for name, source in files.items():
                self._files.put(name, source)
        except OSError as error:
            raise self._failed(log, error) from error
        if not self._create_entry(log):
            self._discard(files, lost_round=len(log.rounds))
            raise LostRace
        try:
            self._files.delete(leftovers)
            self.finish(View(log), render)
        except OSError as error:
            raise Error(
                f"{log.revision} is published, but the card of {self.location} lags ({error}). {AGAIN}"
            ) from error

    def finish(self, view: View, render: Render) -> None:
        log = view.log
        while True:
            for name, text in render(log, self._card()).items():
                if as_written(self._files.read(name)) != text:
                    self._files.replace(name, text.encode())
            if self._files.read(entry_path(len(log) + 1)) is None:
                break
            log = self.read(None).log  # a later commit's files may just have been overwritten with ours
        self._files.tidy()

    def _create_entry(self, log: Log) -> bool:
        """Whether it is ours. After an error the entry itself is the only witness: a reply can be lost."""
        name, data = entry_path(len(log)), log.texts[-1].encode()
        try:
            self._files.create(name, data)
        except OSError as error:
            try:
                found = self._files.read(name)
            except OSError:
                raise OutcomeUnknown(f"{log.revision} may or may not be published ({error}). {AGAIN}") from error
            if found is None and not isinstance(error, FileExistsError):
                raise self._failed(log, error) from error
            return found == data
        return True

    def _create_first_card(self, text: str) -> None:
        """With no card, the stock loader would glob and find parts that are not committed yet."""
        try:
            self._files.create(CARD, text.encode())
        except OSError:
            if self._files.read(CARD) is None:
                raise

    def _uncommitted(self, log: Log) -> set[str]:
        held = {file.name for folder in PART_FOLDERS for file in self._files.listing(folder)}
        committed = {file.path for entry in log.entries for file in entry.files}
        return {name for name in held - committed if re.match(PART_PATH, name)}

    def _discard(self, files: Mapping[str, Path], lost_round: int) -> None:
        with suppress(OSError):  # the next round's commit would remove them too
            for winner in self.read(None).log.rounds[lost_round - 1 : lost_round]:
                self._files.delete(files.keys() - {file.path for file in winner.files})

    def _foreign(self) -> list[str]:
        """A few of the files that no interrupted first commit could have left."""
        names = (file.name for file in self._files.listing("") if not file.name.rpartition("/")[2].startswith("."))
        # Listed before the card is read, or a card that another writer makes in between would look like a stranger's.
        found = list(islice((name for name in names if not re.match(PART_PATH, name)), 5))
        card = as_written(self._files.read(CARD)).removeprefix("\ufeff")
        return [name for name in found if name != CARD or not (CARD_SIGN in card or is_only_front_matter(card))]

    def _card(self) -> str | None:
        return card_text(self._files.read(CARD), self.location)

    def _failed(self, log: Log, error: OSError) -> Error:
        return Error(f"{log.revision} was not published: {self.location} could not be written ({error}). {AGAIN}")
