"""Batches that come as a zip or a tar."""

import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import agentnet_wm as wm
from tests.formats.runs import TASK, write_run
from tests.synthetic import write_walk

pytestmark = pytest.mark.thorough

RELEASED = Path(__file__).parents[1] / "released"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_what_its_folder_gives(tmp_path, kind):
    write_run(tmp_path / "osworld/night/pyautogui/screenshot/model/os" / TASK, first_screen=True)
    write_walk(tmp_path / "walks/night", "a")
    shutil.copytree(RELEASED / "batches/agentnet", tmp_path / "agentnet/night")
    for format in ("osworld", "walks", "agentnet"):
        archive = shutil.make_archive(tmp_path / f"{format}-night", kind, tmp_path / format)
        for name, batch in (("folder", tmp_path / format / "night"), ("archive", archive)):
            wm.append(batch, tmp_path / f"from-{name}", format=format)
    assert wm.open_dataset(tmp_path / "from-archive").walks == wm.open_dataset(tmp_path / "from-folder").walks


def test_a_tar_that_is_cut_between_two_files_is_refused(tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "night", "tar", write_run(tmp_path / TASK)))
    with tarfile.open(archive) as file:
        last = file.getmembers()[-1].offset
    archive.write_bytes(archive.read_bytes()[: last + 100])
    with pytest.raises(wm.Error, match="cut short"):
        wm.append(archive, tmp_path / "dataset", format="osworld")


@pytest.mark.slow
def test_workers_read_an_archive_too(tmp_path):
    for name in "ab":
        write_walk(tmp_path / "batch", name)
    archive = shutil.make_archive(tmp_path / "batch", "gztar", tmp_path / "batch")
    assert wm.append(archive, tmp_path / "dataset", workers=2).added == ("a", "b")


def test_a_zip_from_windows_is_read_and_a_damaged_one_is_named(tmp_path):
    walk = write_walk(tmp_path, "a")
    (walk / "walk.json").write_text('{"recording_id": "r"}')
    with zipfile.ZipFile(archive := tmp_path / "one.zip", "w") as file:
        for path in (path for path in walk.rglob("*") if path.is_file()):
            file.writestr(str(path.relative_to(walk)).replace("/", "\\"), path.read_bytes())
    assert wm.append(archive, tmp_path / "dataset", dry_run=True).added == ("one",)
    archive.write_bytes(archive.read_bytes().replace(b"IDAT", b"IDAt", 1))
    with pytest.raises(wm.BatchError, match=r"\.png cannot be read \(Bad CRC"):
        wm.append(archive, tmp_path / "dataset")
    archive.write_bytes(archive.read_bytes()[:999])
    with pytest.raises(wm.Error, match=r"one\.zip cannot be read as an archive"):
        wm.append(archive, tmp_path / "dataset")


def zipped_as_on_linux(folder, archive):
    """`zip -r` writes a name's bytes, with no flag that says they are UTF-8."""
    with zipfile.ZipFile(archive, "w") as file:
        for path in (path for path in folder.rglob("*") if path.is_file()):
            file.writestr(path.relative_to(folder).as_posix().replace("é", "@@"), path.read_bytes())
    archive.write_bytes(archive.read_bytes().replace(b"caf@@", "café".encode()))
    return archive


def test_a_zip_from_linux_gives_the_names_that_its_folder_has(tmp_path):
    archive = zipped_as_on_linux(write_walk(tmp_path / "batch", "café").parent, tmp_path / "batch.zip")
    assert wm.append(archive, tmp_path / "dataset").added == ("café",)
    assert wm.append(tmp_path / "batch", tmp_path / "dataset").skipped == ("café",)
    wm.append(shutil.copytree(tmp_path / "batch/café", tmp_path / "caf├⌐"), tmp_path / "garbled")
    assert wm.append(archive, tmp_path / "garbled").skipped == ("caf├⌐",)


@pytest.mark.parametrize("bit", [0x01, 0x80])
@pytest.mark.parametrize("copy", [bytes.index, bytes.rindex])
def test_a_flipped_bit_in_a_zips_name_loses_no_file_unseen(tmp_path, bit, copy):
    archive = Path(shutil.make_archive(tmp_path / "batch", "zip", write_walk(tmp_path / "batch", "é", steps=1).parent))
    data = bytearray(whole := archive.read_bytes())
    data[copy(whole, b"step_000/after.a11y.xml") + 10] ^= bit
    archive.write_bytes(data)
    with pytest.raises(wm.Error, match=r"batch\.zip cannot be read as an archive"):
        wm.append(archive, tmp_path / "dataset")


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_linked_folder_in_an_archive_is_as_in_a_folder(tmp_path, kind):
    write_walk(tmp_path / "batch/.store", "kept")
    write_walk(tmp_path / "batch", "plain")

    def archived(target):
        path = Path(shutil.make_archive(tmp_path / f"to-{len(target)}", kind, tmp_path / "batch"))
        if kind == "zip":
            (link := zipfile.ZipInfo("linked")).external_attr = 0o120777 << 16
            with zipfile.ZipFile(path, "a") as file:
                file.writestr(link, target)
        else:
            (link := tarfile.TarInfo("linked")).type, link.linkname = tarfile.SYMTYPE, target
            with tarfile.open(path, "a") as file:
                file.addfile(link)
        return path

    assert wm.append(archived(".store/kept"), tmp_path / "dataset").added == ("linked", "plain")
    for outside in ("../plain", "/data/walks/plain"):
        with pytest.raises(wm.BatchError, match="linked: this link leads out of the batch"):
            wm.append(archived(outside), tmp_path / "other")


def test_a_wrong_length_in_a_zips_list_hides_no_file(tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "batch", "zip", write_walk(tmp_path / "batch", "a", steps=1).parent))
    data = bytearray(archive.read_bytes())
    data[data.rindex(b"PK\1\2", 0, data.rindex(b"PK\1\2")) + 33] ^= 0x40  # of the last comment but one
    archive.write_bytes(data)
    with pytest.raises(wm.Error, match="its list of files is damaged"):
        wm.append(archive, tmp_path / "dataset")
