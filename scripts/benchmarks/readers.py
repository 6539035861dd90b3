"""Each way to read every transition's two screens. A reader sets itself up, and returns one pass to be timed."""

import gc
import io
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import agentnet_wm as wm
import agentnet_wm.snapshot  # the package imports it on first use, and no reader's imports are timed

Pass = Callable[[], Iterable[Any]]

SIDES = ("before", "after")
COLUMNS = ["transition_id", "action", *SIDES]  # the peers are spared the trees and the other columns
BATCH_SIZE = 16
SMALL = (512, 288)


def milliseconds_a_row(reader: str, work: Path, one_core: bool) -> float:
    """On one core it is the process's CPU time, which other programs disturb less than the clock's."""
    datasets.disable_progress_bars()
    one_pass = globals()[reader](work)
    gc.collect()  # or the reader would pay for going through all that was imported
    clock = time.process_time if one_core else time.perf_counter
    rows, start = 0, clock()
    for item in one_pass():
        rows += len(item["after"]) if item["after"].ndim == 4 else 1
    elapsed = clock() - start
    if rows != len(wm.open_dataset(work / "ours")):
        raise RuntimeError(f"{reader} gave {rows} rows.")
    return elapsed / rows * 1000


def our_pairs(work: Path) -> Pass:
    pairs = wm.open_dataset(work / "ours").pairs(progress=False)
    return _warm(lambda: (pairs[place] for place in _shuffled(len(pairs))))


def our_stream(work: Path) -> Pass:
    return lambda: wm.open_dataset(work / "ours").stream()


def our_tiled_stream(work: Path) -> Pass:
    return lambda: wm.open_dataset(work / "tiled").stream()


def our_foreign_stream(work: Path) -> Pass:
    """The very files that `datasets` reads, with nothing known of them yet."""
    cache = tempfile.mkdtemp(dir=work)
    return lambda: wm.open_dataset(work / "peer", cache_dir=cache).stream()


def our_small_stream(work: Path) -> Pass:
    return lambda: wm.open_dataset(work / "ours").stream(SMALL)


def our_small_tiled_stream(work: Path) -> Pass:
    return lambda: wm.open_dataset(work / "tiled").stream(SMALL)


def our_loader(work: Path) -> Pass:
    loader = wm.open_dataset(work / "ours").pairs(progress=False).loader(BATCH_SIZE)
    return _warm(lambda: loader)


def our_stream_loader(work: Path) -> Pass:
    return lambda: wm.open_dataset(work / "ours").stream().loader(BATCH_SIZE)


def our_pairs_in_data_loader(work: Path) -> Pass:
    loader = _data_loader(wm.open_dataset(work / "ours").pairs(progress=False))
    return _warm(lambda: loader)


def plain_copy(work: Path, held: int = 40) -> Pass:
    """From decoded frames in memory, more of them than the processor's cache holds, into the same two arrays."""
    pairs = wm.open_dataset(work / "ours").pairs(progress=False)
    frames = [{side: pairs[0][side].copy() for side in SIDES} for _ in range(held)]
    copies = {side: frame.copy() for side, frame in frames[0].items()}

    def one_pass() -> Iterator[dict[str, Any]]:
        for place in range(len(pairs)):
            for side in SIDES:
                np.copyto(copies[side], frames[place % held][side])
            yield copies

    return _warm(one_pass)


def cached_copy(work: Path) -> Pass:
    """A copy at its fastest: the same two frames again and again, which never leave the processor's cache."""
    return plain_copy(work, held=1)


def datasets_shuffled(work: Path) -> Pass:
    rows = _stock(work)
    return lambda: (_as_arrays(rows[place]) for place in _shuffled(len(rows)))


def datasets_streaming(work: Path) -> Pass:
    return lambda: map(_as_arrays, _stock(work, streaming=True))


def datasets_streaming_small(work: Path) -> Pass:
    def resized(row: dict[str, Any]) -> dict[str, Any]:
        return _as_arrays(row | {side: row[side].resize(SMALL, Image.Resampling.BICUBIC) for side in SIDES})

    return lambda: map(resized, _stock(work, streaming=True))


def datasets_in_data_loader(work: Path) -> Pass:
    rows = _stock(work).with_transform(lambda some: {side: list(map(np.array, some[side])) for side in SIDES})
    return lambda: _data_loader(rows)


def lance_shuffled(work: Path) -> Pass:
    import lance

    if not (work / "lance").exists():
        lance.write_dataset(_files(work), work / "lance")
    rows, decode = lance.dataset(work / "lance"), _decoders()[fastest_decoder(work)]
    order = _shuffled(rows.count_rows())
    takes = (rows.take(order[start : start + BATCH_SIZE]) for start in range(0, len(order), BATCH_SIZE))
    return lambda: ({side: decode(row[side]) for side in SIDES} for some in takes for row in some.to_pylist())


def webdataset_in_order(work: Path) -> Pass:
    import webdataset

    if not (tar := work / "walks.tar").exists():
        with webdataset.TarWriter(str(tar), encoder=False) as writer:
            for place, row in enumerate(_files(work).to_pylist()):
                writer.write({"__key__": str(place), **{f"{side}.png": row[side] for side in SIDES}})
    rows, decode = webdataset.WebDataset(str(tar), shardshuffle=False), _decoders()[fastest_decoder(work)]
    return lambda: ({side: decode(row[f"{side}.png"]) for side in SIDES} for row in rows)


def litdata_shuffled(work: Path) -> Pass:
    import litdata.streaming

    if not (folder := work / "litdata").exists():
        folder.mkdir()
        writer = litdata.streaming.Cache(str(folder), chunk_size=100)
        for place, row in enumerate(_files(work).to_pylist()):
            writer[place] = row
        writer.done()
        writer.merge()
    rows, decode = litdata.StreamingDataset(str(folder), shuffle=True), _decoders()[fastest_decoder(work)]
    return lambda: ({side: decode(row[side]) for side in SIDES} for row in rows)


def fastest_decoder(work: Path) -> str:
    """Chosen once a run, by trying each on some of the screens."""
    if not (choice := work / "decoder").exists():
        files = _files(work)["after"].to_pylist()[::20]

        def seconds(decode: Callable[[bytes], Any]) -> float:
            start = time.perf_counter()
            for file in files:
                decode(file)
            return time.perf_counter() - start

        choice.write_text(min(_decoders().items(), key=lambda named: seconds(named[1]))[0])
    return choice.read_text()


def _decoders() -> dict[str, Callable[[bytes], Any]]:
    import cv2
    import imagecodecs
    import pyspng

    return {
        "libpng": imagecodecs.png_decode,
        "libspng": imagecodecs.spng_decode,
        "pyspng": pyspng.load,
        "OpenCV": lambda file: cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB),
        "Pillow": lambda file: np.asarray(Image.open(io.BytesIO(file))),
    }


def _files(work: Path) -> pa.Table:
    return pq.read_table(work / "peer", columns=list(SIDES)).flatten().select([0, 2]).rename_columns(SIDES)


def _stock(work: Path, streaming: bool = False) -> Any:
    files = sorted(map(str, (work / "peer").iterdir()))
    return datasets.load_dataset("parquet", data_files=files, split="train", columns=COLUMNS, streaming=streaming)


def _as_arrays(row: dict[str, Any]) -> dict[str, Any]:
    return row | {side: np.asarray(row[side]) for side in SIDES}


def _data_loader(rows: Any) -> Any:
    return torch.utils.data.DataLoader(rows, BATCH_SIZE, shuffle=True, num_workers=2, multiprocessing_context="fork")


def _shuffled(count: int) -> list[int]:
    return list(np.random.default_rng(0).permutation(count).tolist())


def _warm(one_pass: Pass) -> Pass:
    for _ in one_pass():
        pass
    return one_pass
