import functools
import gc
import os
import shutil
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import settings

from tests import s3_server
from tests.loopback_hub import serve
from tests.prebuilt import Prebuilt

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

_HUB, _OUTSIDE = pytest.StashKey(), pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--require-tools", action="store_true", help="Fail, not skip, without a system program.")
    parser.addoption("--every-moment", action="store_true", help="Crash an append at every moment, not at a sample.")
    parser.addoption("--xet", action="store_true", help="Move the Hub's large files with hf_xet, not plain HTTP.")
    parser.addoption("--rounds", type=int, default=20, help="The late round at which Hub requests are counted.")


def pytest_configure(config):
    """The clients read their settings when imported, so the Hub starts before any test module is."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agentnet-wm-tests-")))
    hub = config.stash[_HUB] = stack.enter_context(serve(root / "hub"))
    config.stash[_OUTSIDE] = dict(os.environ)
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "AGENTNET_WM_", "AWS_", "RAY_"))]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process that a test starts compiles the package again
    os.environ.update(hub.env(root / "home", config.getoption("--xet")), NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    os.environ.update(AWS_ACCESS_KEY_ID="tester", AWS_SECRET_ACCESS_KEY="loopback", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)

    os.environ.update(HF_XET_CLIENT_RETRY_BASE_DELAY="1ms", HF_XET_CLIENT_RETRY_MAX_ATTEMPTS="1")

    import datasets

    datasets.config.USE_PARQUET_EXPORT = False
    datasets.disable_progress_bars()


def pytest_itemcollected(item):
    """Whatever needs S3, a browser or a sandbox is slow. To repeat a folder's test on the Hub is thorough."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    place = given.get("anywhere") or given.get("dest")
    if place == "s3" or {"s3", "browser", "desktop", "sandbox"} & set(item.fixturenames):
        item.add_marker("slow")
    elif place == "hub":
        item.add_marker("thorough")


def pytest_collection_finish():
    gc.freeze()  # or every full collection goes over all that torch and `datasets` made as they were imported


@pytest.fixture(scope="session")
def prebuilt(tmp_path_factory, pytestconfig):
    """Takes a function that writes batches into a folder, and its other arguments."""

    @functools.cache
    def build(write, *arguments):
        folder = tmp_path_factory.mktemp("prebuilt")
        return Prebuilt(write(folder, *arguments), folder, pytestconfig.stash[_HUB])

    return build


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The `batches` of tests/others.py, their `rounds` of rows, a `folder` of those, and `ours` of the same walks."""
    import agentnet_wm as wm
    from tests import others

    folder = tmp_path_factory.mktemp("release")
    batches = others.write_rounds(folder)
    rounds = [others.rows_in_round(batches, number) for number in range(1, len(batches) + 1)]
    others.publish(rounds, folder / "theirs", str(folder / "theirs"))
    for batch in batches:
        wm.append(batch, folder / "ours", progress=False, cache_dir=folder / "cache")
    rows = [row for rows in rounds for row in rows]
    return SimpleNamespace(batches=batches, rounds=rounds, rows=rows, folder=folder / "theirs", ours=folder / "ours")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("AGENTNET_WM_CACHE", str(cache))
    return cache


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("agentnet_wm.stores.hub_calls._FIRST_WAIT", 0.001)
    no_waiting = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
    monkeypatch.setattr("huggingface_hub.utils._http.time", no_waiting)  # the client retries some requests itself


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait that the Hub asked for. None is really waited."""
    asked = []
    monkeypatch.setattr("agentnet_wm.stores.hub_calls.pause", lambda seconds: seconds >= 1 and asked.append(seconds))
    monkeypatch.setattr("agentnet_wm.stores.hub_calls._announced_until", 0)
    return asked


@pytest.fixture(scope="session")
def xet(pytestconfig):
    return pytestconfig.getoption("--xet")


@pytest.fixture
def hub(request):
    hub = request.config.stash[_HUB]
    hub.reset()
    yield hub
    hub.reset()


@pytest.fixture
def repo(hub):
    """The id of a repository that does not exist yet."""
    return f"tester/walks-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def outside_environment(pytestconfig):
    """As it was before the clients were pointed at the loopback Hub. Under xdist it is not, so run without."""
    return pytestconfig.stash[_OUTSIDE]


@pytest.fixture(scope="session")
def tool(pytestconfig):
    def find(*names):
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            (pytest.fail if pytestconfig.getoption("--require-tools") else pytest.skip)(f"{names[0]} is not on PATH")
        return path

    return find


@pytest.fixture(scope="session")
def sandbox(tool):
    tool("bwrap")


@pytest.fixture(scope="session")
def desktop(tool):
    for name in ("bwrap", "Xvfb", "thunar", "mousepad", "localc"):
        tool(name)


@pytest.fixture(scope="session")
def applications(desktop, tool):
    for name in ("chromium", "gimp", "lowriter", "loimpress", "vlc", "ffmpeg", "/usr/local/code-server/bin/node"):
        tool(name)


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory, tool):
    tool("weed")
    with s3_server.serve(tmp_path_factory.mktemp("s3")) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        yield endpoint


@pytest.fixture
def s3(s3_endpoint):
    return f"s3://{s3_server.BUCKET}/{uuid.uuid4().hex[:12]}"


def _new_place(request, tmp_path):
    """A place with no dataset yet, of each kind."""
    if request.param == "hub":
        return f"hf://datasets/{request.getfixturevalue('repo')}"
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "dataset")


dest = pytest.fixture(_new_place, params=["folder", "hub"], name="dest")  # what the stock loader reads
anywhere = pytest.fixture(_new_place, params=["folder", "hub", "s3"], name="anywhere")


_RAY_TOKEN = os.urandom(16).hex()


@pytest.fixture(scope="module")
def ray_address():
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # a socket's path has to be short
        # Without this file Ray asks the cloud providers' metadata servers where it runs, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        quiet = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # Ray remembers its first token, and would not write it into the next cluster's home.
        quiet["RAY_AUTH_TOKEN"] = _RAY_TOKEN
        with mock.patch.dict(os.environ, quiet):
            import ray

            assert ray.util.get_node_ip_address() == "127.0.0.1"
            cluster = ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _temp_dir=home)
            yield cluster.address_info["gcs_address"]
            ray.shutdown()
