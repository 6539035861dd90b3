"""The format can grow: new columns and fields, rows without screens, and better parsers."""

import hashlib
import json
import shutil
import urllib.request

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import agentnet_wm as wm
from agentnet_wm.actions.gestures import Action
from agentnet_wm.core.columns import COLUMNS, Column, arrow_schema, columns_of
from agentnet_wm.formats import agentnet, osworld
from agentnet_wm.publishing.card import generated_files
from agentnet_wm.stores.log import Log, entry_path
from tests.processes import command, serving
from tests.synthetic import ROOT, write_walk

pytestmark = [pytest.mark.thorough, pytest.mark.filterwarnings("ignore:Left out of")]

RELEASED = ROOT / "tests/released"
FORMAT_1 = ROOT / "tests/stores/format-1/dataset"
OF_SCREENS = [f"{side}{fact}" for side in ("before", "after") for fact in ("", "_hash", "_width", "_height")]


def rewritten(dataset, change):
    """Every table of it through `change`, as another version might have written it."""
    log = Log()
    for entry in Log.parse((path.read_text("utf-8") for path in sorted(dataset.glob("log/*"))), "").entries:
        files = []
        for file in entry.files:
            pq.write_table(change(pq.ParquetFile(path := dataset / file.path).read(), file.config), path)
            facts = {"size": path.stat().st_size, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
            files.append(file.model_copy(update=facts))
        log = log.extended(entry.model_copy(update={"files": tuple(files), "previous": log.digest}))
        (dataset / entry_path(len(log))).write_bytes(log.texts[-1].encode())
    for name, text in generated_files(None, log, None).items():
        (dataset / name).write_bytes(text.encode())
    return dataset


def test_format_1_has_the_columns_that_its_files_have():
    for config, folder in (("default", "data"), ("index", "index"), ("walks", "walks")):
        assert pq.read_schema(min(FORMAT_1.glob(f"{folder}/*/*"))).equals(arrow_schema(config, 1))


def test_a_new_column_reads_as_null_and_an_old_dataset_goes_on_without_it(tmp_path, monkeypatch):
    dataset = shutil.copytree(FORMAT_1, tmp_path / "dataset")
    wm.load_dataset(dataset, split="train")  # which leaves a cache that lacks it
    for config in COLUMNS:
        monkeypatch.setitem(COLUMNS, config, (*COLUMNS[config], Column("novel", pa.int64(), "New.", since=2)))
    wm.append(write_walk(tmp_path, "c"), dataset)

    data = wm.open_dataset(dataset)
    assert (data.index["novel"].to_pylist(), data.walks["novel"].to_pylist()) == ([None] * 10, [None] * 3)
    for rows in (data.pairs(), data.stream(), *(wm.load_dataset(data, split="train", streaming=s) for s in (0, 1))):
        assert [row["novel"] for row in rows] == [None] * 10
    assert (wm.verify(dataset, deep=True).faults, wm.audit(dataset).faults) == ((), [])
    assert not [path for path in dataset.glob("*/*/*.parquet") if "novel" in pq.read_schema(path).names]
    assert "novel" not in (dataset / "README.md").read_text("utf-8")
    assert len(datasets.load_dataset(str(dataset), split="train", filters=[("step", "=", 0)])) == 5


def test_a_dataset_that_is_created_in_a_later_format_stores_its_columns(tmp_path, monkeypatch):
    for config in COLUMNS:
        monkeypatch.setitem(COLUMNS, config, (Column("novel", pa.int64(), "New.", since=2), *COLUMNS[config]))
    wm.append(write_walk(tmp_path, "a"), tmp_path / "dataset")
    assert [pq.read_schema(path).names[0] for path in tmp_path.glob("dataset/*/*/*.parquet")] == ["novel"] * 3
    assert wm.verify(tmp_path / "dataset", deep=True).faults == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({each.name for config in COLUMNS for each in columns_of(config)}))
def test_whichever_column_the_files_lack_readers_give_null_or_a_clear_error(tmp_path, name):
    dataset = shutil.copytree(FORMAT_1, tmp_path / "dataset")
    rewritten(dataset, lambda table, _: table.drop_columns([name] if name in table.column_names else []))
    needed = {each.name for config in COLUMNS for each in COLUMNS[config] if each.required}
    if name in needed or name.endswith(("_width", "_height")):
        with pytest.raises(wm.Error, match=r"is not the table that the log describes|It is damaged"):
            data = wm.open_dataset(dataset)
            len(data.index) + len(data.walks)
        return
    data = wm.open_dataset(dataset)
    tables = [data.index, data.walks, wm.load_dataset(data, split="train").data.table]
    assert {table[name].null_count == len(table) for table in tables if name in table.column_names} == {True}
    assert wm.audit(dataset).walks.attempted == 2
    said = [{"transition_id": each, "diff": "no change", "action": "WAIT"} for each in data.index[0].to_pylist()]
    assert wm.evaluate(data, said).rows == {"main": 2, "branch": 2}
    if name not in OF_SCREENS:
        assert len(list(data.windows(1, trees=True, change_mask=True))) == len(list(data.stream(trees=True))) == 4
        assert len(list(data.prompts("screens_to_action"))) == wm.export(data, tmp_path / "out") == 4
        return
    for read in (lambda: list(data.pairs()), lambda: list(data.stream()), lambda: wm.export(data, tmp_path / "out")):
        with pytest.raises(wm.Error, match=r"needs screens|is empty|has no screen"):
            read()


@pytest.fixture
def partly_without_screens(tmp_path):
    """Step 1 of the train walk has none, and neither has the test walk."""

    def blanked(table, config):
        if config == "walks":
            return table
        rows = table.to_pylist()
        for row in (row for row in rows if row["split"] == "test" or row["step"] == 1):
            row |= dict.fromkeys([*OF_SCREENS, "changed_pixels", "changed_boxes"])
        return pa.Table.from_pylist(rows, table.schema)

    write_walk(tmp_path / "batch", "a", steps=3)
    write_walk(tmp_path / "batch", "b", "test", steps=1)
    wm.append(tmp_path / "batch", tmp_path / "dataset")
    return rewritten(tmp_path / "dataset", blanked)


def test_rows_without_screens_are_read_filtered_checked_and_scored(partly_without_screens):
    data = wm.open_dataset(partly_without_screens)
    assert [len(data.filter(has_screens=flag)) for flag in (True, False)] == [6, 6]
    assert len(data.filter(change_class="unknown")) == 6
    for streaming in (False, True):
        rows = wm.load_dataset(data, split="train", streaming=streaming, transition_role="main")
        assert [row["after"] and row["after"].size for row in rows] == [(64, 48), None, (64, 48)]
    result = wm.verify(partly_without_screens, deep=True)
    assert (result.faults, result.screens) == ((), 12)
    figures = wm.audit(partly_without_screens).to_dict()
    assert (figures["faults"], figures["leakage"], figures["breadth"]["screens"]) == ([], [], 8)

    same = {item["transition_id"]: item["after"] for item in data.filter(has_screens=True).pairs()}
    said = ({"transition_id": name, "image": same.get(name), "diff": "no change"} for name in data.index[0].to_pylist())
    report = wm.evaluate(data.filter(split=["train", "val", "test"]), said)
    gain, diffs = report.main["gain_over_copy"], report.main["tree_diff_f1"]
    assert (gain.value, gain.rows, gain.excluded, diffs.rows) == (1, 2, 2, 4)
    assert report.by_start_screen["unseen"]["main"]["tree_diff_f1"].rows == 2


def test_what_needs_pixels_refuses_or_leaves_out_rows_without_screens(partly_without_screens, tmp_path):
    data = wm.open_dataset(partly_without_screens)
    assert wm.export(data, tmp_path / "all") == 12
    wm.append(tmp_path / "all", tmp_path / "again")
    again = wm.open_dataset(tmp_path / "again").index
    assert [again[name] for name in ("after_hash", "changed_nodes")] == data.index.select(
        ["after_hash", "changed_nodes"]
    ).columns
    for read in (data.pairs, data.siblings, data.stream, lambda: data.windows(1)):
        with pytest.raises(wm.Error, match=r"has 6 rows without, such as a/step_001\. .* filter\(has_screens=True\)"):
            read()
    assert (
        "Wrote 6 rows"
        in command("export", partly_without_screens, tmp_path / "x", "--where", "has_screens=true").stdout
    )
    windows = data.filter(has_screens=True, transition_role="main").windows(2)
    assert [item["past_transition_id"] for item in windows] == [[None, None]] * 2
    for task, coordinates in (("choose_outcome", "pixels"), ("tree_to_diff", "0-1000")):
        with pytest.warns(UserWarning, match="6 rows with no screens"):
            assert len(list(data.prompts(task, coordinates=coordinates))) == 6
    sized = ["(64, 48)." in str(row["prompt"]) for row in data.prompts("tree_to_diff")]
    assert sized == data.index["before_hash"].is_valid().to_pylist()
    assert len(data.prompts("tree_to_diff", prompt="{tree}\n{action}")) == 12


def test_the_viewer_shows_a_row_without_screens(partly_without_screens):
    with serving(partly_without_screens) as address:
        pages = [
            urllib.request.urlopen(f"{address}/{path}").read() for path in ("walk?id=b", "transition?id=b/step_000")
        ]
    assert b"has no screens" in pages[1] and b"state 1" in pages[1]
    assert not [page for page in pages if b"/thumbnail" in page or b"/screen?" in page]


@pytest.fixture
def better_parser(monkeypatch):
    """Calling it makes both importers derive other values from the same actions."""

    def install():
        monkeypatch.setattr(osworld, "parse_action", lambda code: Action("fail"))
        monkeypatch.setattr(agentnet, "with_points", lambda code, move: f"{code}  # scaled")

    return install


@pytest.mark.parametrize(("format", "screen"), [("osworld", "**/step_2_*.png"), ("agentnet", "images/1.png")])
def test_a_better_parser_makes_no_published_walk_look_changed(tmp_path, better_parser, format, screen):
    better_parser()
    batch, dataset = shutil.copytree(RELEASED / "batches" / format, tmp_path / format), tmp_path / "dataset"
    pinned = json.loads((RELEASED / "digests.json").read_bytes())[format]
    wm.append(batch, tmp_path / "afresh", format=format)
    afresh = wm.open_dataset(tmp_path / "afresh").walks["content_digest"].to_pylist()
    assert not set(afresh) & {digest for _, digest in pinned.values()}

    assert sorted(wm.append(batch, shutil.copytree(RELEASED / "dataset", dataset), format=format).skipped) == sorted(
        pinned
    )
    shutil.copy(RELEASED / "batches/agentnet/images/3.png", min(batch.glob(screen)))
    with pytest.raises(wm.BatchError, match="already published with other content"):
        wm.append(batch, dataset, format=format)


def test_nor_does_it_in_the_half_that_does_not_store_the_walk(tmp_path, better_parser):
    options = {"format": "agentnet", "outcomes": "failure"}
    added = wm.append(RELEASED / "batches/agentnet", tmp_path / "half", **options).added
    better_parser()
    assert wm.append(RELEASED / "batches/agentnet", tmp_path / "half", **options).skipped == added
