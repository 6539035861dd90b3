"""Examples as the `datasets` objects that TRL's `SFTTrainer` takes."""

import uuid
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from blake3 import blake3
from PIL import Image

from agentnet_wm.core.version import __version__
from agentnet_wm.core.work import progress_bar
from agentnet_wm.dataset.rows import BLOCK_COLUMNS, by_file
from agentnet_wm.dataset.screens import TileCache
from agentnet_wm.dataset.trees import RowTrees, TreeCache
from agentnet_wm.prompts.examples import Example, Examples
from agentnet_wm.prompts.wording import as_messages
from agentnet_wm.screens.lazy_arrays import Picture
from agentnet_wm.stores.cache import cached

_Record = dict[str, Any]

_ON_DEMAND = ("images", "prompt", "completion", "offered_outcomes")
_TURNS = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))
_TEXT_ONLY = pa.schema([("transition_id", pa.string()), ("prompt", _TURNS), ("completion", _TURNS)])


def as_stream(examples: Examples) -> datasets.IterableDataset:
    # With features, `datasets` would encode each image only to decode it again.
    features = None if examples.template.sides else datasets.Features.from_arrow_schema(_TEXT_ONLY)
    arguments = {"examples": examples, "blocks": examples.blocks()}  # it shuffles and divides a list
    return datasets.IterableDataset.from_generator(_records, features, gen_kwargs=arguments)


def as_dataset(examples: Examples, progress: bool) -> datasets.Dataset:
    if not examples.template.sides:
        return datasets.Dataset.from_file(str(_written(examples, progress)))
    # The trainer drops the columns it does not know, so each of those it does know carries the example's number.
    numbers = pa.array(range(len(examples)), pa.int64())
    names = _ON_DEMAND if examples.task == "choose_outcome" else _ON_DEMAND[:-1]
    table = pa.table({"transition_id": examples.ids} | dict.fromkeys(names, numbers))
    dataset = datasets.Dataset(table, fingerprint=uuid.uuid4().hex)
    dataset.set_transform(_OnDemand(examples, progress))
    return dataset


class _OnDemand:
    """Makes an example when it is asked for. A file of the source is cached when the first of its rows is."""

    def __init__(self, examples: Examples, progress: bool) -> None:
        self._examples, self._progress = examples, progress
        self._caches: dict[str, tuple[TileCache, TreeCache | None]] = {}

    def __call__(self, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """A column that `.map` has written no longer holds numbers, and is kept."""
        names = [name for name in _ON_DEMAND if name in columns and all(type(each) is int for each in columns[name])]
        records = [self._record(number) for number in columns[names[0]]] if names else []
        if "images" in columns and "images" not in names:  # it stores them as files, and forgets what they are
            columns["images"] = [list(map(_decoded, images)) for images in columns["images"]]
        return columns | {name: [record[name] for record in records] for name in names}

    def _record(self, number: int) -> _Record:
        row = self._examples.row(number)
        tiles, trees = self._cached(row.block.file)
        example = self._examples.example(number, row, trees.of(row) if trees else RowTrees())
        return _record(example, [tiles.picture(*screen) for screen in example.screens])

    def _cached(self, file: str) -> tuple[TileCache, TreeCache | None]:
        if file not in self._caches:
            examples, rows = self._examples, by_file(self._examples.rows.batch)[file]
            self._caches[file] = (
                examples.screens.cached(rows, examples.coordinates.geometry, self._progress, examples.template.sides),
                examples.trees.cached(rows, self._progress) if examples.tree_sides else None,
            )
        return self._caches[file]


def _decoded(image: object) -> object:
    return datasets.Image().decode_example(image) if isinstance(image, dict) else image


def _records(examples: Examples, blocks: Sequence[range]) -> Iterator[_Record]:
    for block in blocks:
        if not examples.template.sides:
            yield from map(_text_record, examples.read(block))
            continue
        some = list(examples.read(block))
        screens = examples.screens.read([each for one in some for each in one.screens], examples.coordinates.geometry)
        for example in some:
            yield _record(example, [screens.picture(row.screen(side)) for row, side in example.screens])


def _record(example: Example, pictures: Sequence[Picture]) -> _Record:
    images = [Image.fromarray(picture.array()) for picture in pictures]
    return _turns(example, [{"type": "text", "text": example.completion}]) | {"images": images}


def _text_record(example: Example) -> _Record:
    return _turns(example, example.completion)


def _turns(example: Example, answered: object) -> _Record:
    prompt = as_messages(example.turns, example.prompt)
    return example.labels | {"prompt": prompt, "completion": [{"role": "assistant", "content": answered}]}


def _written(examples: Examples, progress: bool) -> Path:
    """The trainer refuses text that is made on demand, so this goes to a file, named after all that decides it."""

    def write(folder: Path) -> Path:
        records = _records(examples, examples.blocks())
        bar = progress_bar("Writing prompts", len(examples), progress)
        with bar, pa.ipc.new_stream(str(folder / "prompts"), _TEXT_ONLY) as sink:
            while some := list(islice(records, 100)):
                sink.write_batch(pa.RecordBatch.from_pylist(some, _TEXT_ONLY))
                bar.update(len(some))
        return folder / "prompts"

    name = blake3(
        repr((__version__, examples.task, examples.template, examples.coordinates, examples.wording.turns)).encode()
    )
    name.update(examples.places.tobytes())
    deciding = [*BLOCK_COLUMNS, "transition_id", "judged_outcome", "target", *examples.joined.values()]
    for batch in pa.table(examples.rows.batch).to_batches(10_000):
        name.update(repr(batch.select(deciding).to_pydict()).encode())
    return cached(examples.cache_dir / "prompts" / f"{name.hexdigest(16)}.arrow", write)
