"""The manual says what the code does."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import agentnet_wm as wm
from agentnet_wm.core.columns import COLUMNS, IMAGE
from agentnet_wm.formats.fields import GivenWalkFields, RowFields
from scripts import reference
from tests import others, phones
from tests.dataset.foreign.test_steps_and_episodes import android_control, steps, written
from tests.processes import python
from tests.synthetic import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)


def shell(commands, folder):
    """What each line printed."""
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = []
    for line in commands.splitlines():
        done = subprocess.run(
            shlex.split(line, comments=True), cwd=folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
    return printed


def type_name(kind):
    if kind == IMAGE:
        return "image"
    if pa.types.is_list(kind):
        return f"list<{type_name(kind.value_type)}>"
    if pa.types.is_struct(kind):
        fields = ", ".join(f"{field.name}: {type_name(field.type)}" for field in kind)
        return "box" if kind.names == ["x", "y", "width", "height"] else f"struct<{fields}>"
    return str(kind)


@pytest.mark.slow
def test_the_demo_publishes_two_rounds_and_can_be_run_again(tmp_path):
    first, again = (python(ROOT / "examples/demo.py", tmp_path / "demo").stdout for _ in range(2))
    assert "batch-002 is now round2" in first
    assert "at round1: 3 main and 3 branch transitions" in first
    assert "click on the table-cell 'Downloads'" in first
    assert again == first.replace("is now", "was already")


def publish_others(folder):
    """Mocks of the datasets that the manual names."""
    rows = others.rows_in_round(others.write_rounds(folder), 1)
    shots = others.renamed(rows, before_screenshot="shot_0", after_screenshot="shot_1")
    others.publish([rows], folder / "release", "hf://datasets/gui-wm/agentnet-partial-and-fail-v1")
    others.publish([shots], folder / "pairs", "hf://datasets/org/pairs")
    others.upload(written(folder / "steps", steps("a", range(3))), "org/steps")
    others.upload(written(folder / "phones", [android_control(0, phones.ACTIONS, 4)]), "smolagents/android-control")


@pytest.mark.slow
def test_the_examples_of_each_page_run_by_themselves(tmp_path, hub):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    publish_others(tmp_path / "others")
    assert "Added round2" in shell(blocks("README.md", "sh")[0], tmp_path)[-1]
    printed, loopback_only = {}, "import datasets; datasets.config.USE_PARQUET_EXPORT = False"
    for page in PAGES:
        if page.stem not in ("README", "tutorial"):
            shell("".join(blocks(page, "sh")), tmp_path)
        if examples := blocks(page, "python"):
            printed[page.stem] = python("-c", "\n".join([loopback_only, *examples]), cwd=tmp_path).stdout
    assert "(1920, 1080) (1920, 1080)" in printed["README"]
    assert "transitions at round1" in printed["start"] and "epoch 1: loss" in printed["start"]


def test_no_example_is_left_out():
    """A `py` block needs more than the Hub, so each of these pages has a test of its own."""
    pages = {page.stem for page in PAGES if blocks(page, "py")}
    assert pages - {"api"} == {"collecting", "environments", "frameworks", "tutorial", "world-models"}


def test_a_policy_of_ones_own_walks_the_example_tasks(tmp_path, desktop):
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/tasks.jsonl").write_text((ROOT / "examples/tasks.jsonl").read_text().splitlines()[0])
    printed = python("-c", "".join(blocks("docs/collecting.md", "py")), cwd=tmp_path).stdout
    assert re.fullmatch(r"\('[\w-]+',\) \{\}\n", printed)


def test_the_tutorial_goes_from_tasks_to_a_scored_model(tmp_path, desktop):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "train.py").write_text("".join(blocks("docs/tutorial.md", "py")))
    collected, _, audited, scored = shell("".join(blocks("docs/tutorial.md", "sh")), tmp_path)
    assert len(wm.open_dataset(tmp_path / "my-walks").walks) == 12, collected
    assert "PASS:" in audited and len(audited.splitlines()) <= 24
    assert "gain" in scored.lower()


def test_every_column_and_input_field_is_documented():
    stored, given = ((ROOT / f"docs/{name}-format.md").read_text("utf-8") for name in ("stored", "input"))
    for column in {column for columns in COLUMNS.values() for column in columns}:
        assert f"| `{column.name}` | `{type_name(column.type)}` | {column.meaning} |" in stored
    for name, field in (GivenWalkFields.model_fields | RowFields.model_fields).items():
        assert f"`{field.alias or name}`" in given


def test_the_reference_is_what_the_docstrings_and_the_help_say():
    for path, text in reference.pages().items():
        assert path.read_text("utf-8") == text, "Run scripts/reference.py."
    headings = re.findall(r"^### wm\.(\w+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert set(wm.__all__) - set(headings) == {"ACTION_KINDS", "__version__"}


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\((docs/[\w-]+\.md)", (ROOT / "README.md").read_text("utf-8"))
    assert {ROOT / link for link in linked} == set(ROOT.glob("docs/*.md"))


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((.*?)\)", page.read_text("utf-8"))]
    assert len(links) > 15
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], link
