import os
import shutil
import subprocess
import sys

import pytest

import agentnet_wm as wm
from tests.processes import python
from tests.synthetic import write_walk

READ = "import agentnet_wm as wm, sys; pairs = wm.open_dataset(sys.argv[1]).pairs((int(sys.argv[2]), 24))"


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    wm.append(write_walk(tmp_path / "batch", "a"), tmp_path / "dataset", cache_dir=tmp_path / "other")
    monkeypatch.setenv("AGENTNET_WM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "dataset"


@pytest.mark.thorough
def test_what_no_running_program_has_used_goes_once_the_cache_is_over_its_limit(dataset, tmp_path, monkeypatch):
    def widths():
        return sorted(int(path.parts[-3].split("-")[3]) for path in tmp_path.glob("cache/tiles/*/*/*.tiles"))

    def age():
        for path in tmp_path.glob("cache/tiles/*/*/*.tiles"):
            os.utime(path.parent, (0, 1000))

    python("-c", READ, dataset, 30), python("-c", READ, dataset, 31), age()
    python("-c", READ, dataset, 32), age()
    assert widths() == [30, 31, 32]
    monkeypatch.setenv("AGENTNET_WM_CACHE_GB", "0")
    program = [sys.executable, "-c", READ + "; print(flush=True); input()", dataset, "31"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        python("-c", "import time; time.sleep(2.1); " + READ, dataset, 33)
        assert widths() == [31, 33]
        reader.communicate(b"\n")
    python("-c", "import time; time.sleep(2.1); " + READ, dataset, 34)
    assert widths() == [34]


def test_a_build_that_will_not_fit_is_announced_first(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=100))
    for build in (wm.open_dataset(dataset).pairs, lambda: wm.load_dataset(dataset)):
        with pytest.warns(UserWarning, match="may take about .* GB are free"):
            build()
