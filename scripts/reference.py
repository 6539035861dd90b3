#!/usr/bin/env python
"""Write docs/api.md from the docstrings, and docs/commands.md from the command's help."""

import copy
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import click

import agentnet_wm as wm
from agentnet_wm.cli.main import main

DOCS = Path(__file__).resolve().parents[1] / "docs"

_SECTIONS = {
    "Read": "open_dataset Snapshot load_dataset WalksBuilder export tree_diff TreeDiff",
    "Train": "Pairs Windows Rollouts Siblings Stream Loader Fit MultipleOf Crop collate",
    "Score": "evaluate Evaluation reward",
    "Use a world model": "State Lookup ServedModel Simulator LookAhead",
    "Collect": "prepare PrepareResult collect CollectResult grow GrowResult OSWorld Recorder",
    "Publish": "append AppendResult redact RedactResult copy CopyResult withdraw correct publish_verdicts split_of",
    "Check": "audit Audit verify Verification",
    "Errors": "Error BatchError RevisionError OutcomeUnknown",
}
_CONSTRUCTED = {
    "Crop",
    "Fit",
    "MultipleOf",
    "OSWorld",
    "Recorder",
    "WalksBuilder",
    "Lookup",
    "ServedModel",
    "Simulator",
    "LookAhead",
}
_LISTS = {"Args:": "Arguments", "Attributes:": "Attributes", "Raises:": "Raises"}


def api_page() -> Iterator[str]:
    yield "# API reference"
    yield "This page is made from the docstrings, which `help(wm.append)` also shows. All names are in `agentnet_wm`."
    for title, names in _SECTIONS.items():
        yield f"**{title}:** " + ", ".join(f"[`{name}`](#wm{name.lower()})" for name in names.split())
    yield f"`wm.ACTION_KINDS` is the kinds of action, in a fixed order: {', '.join(f'`{k}`' for k in wm.ACTION_KINDS)}."
    shown: dict[object, str] = {}
    for title, names in _SECTIONS.items():
        yield f"## {title}"
        for name in names.split():
            value = getattr(wm, name)
            yield f"### wm.{name}"
            if inspect.isfunction(value) or name in _CONSTRUCTED:
                yield _signature(f"wm.{name}", value)
            yield from _markdown(value)
            for member, function in _members(value):
                if first := shown.get(function):
                    yield f"`{member}` is the same as [`{first}`](#{first.lower().replace('.', '')})."
                elif isinstance(inspect.getattr_static(value, member), property | cached_property):
                    yield f"**`.{member}`**: " + "\n\n".join(_markdown(function))
                else:
                    shown[function] = f"{name}.{member}"
                    yield from (f"#### {name}.{member}", _signature(member, function), *_markdown(function))


def commands_page() -> Iterator[str]:
    yield "# Command reference"
    yield "This page is made from the help that `agentnet-wm COMMAND --help` prints. Each option stands once."
    root = click.Context(main, info_name="agentnet-wm", terminal_width=110, **main.context_settings)
    yield f"```text\n{main.get_help(root)}\n```"
    first: dict[object, str] = {}
    for name in main.list_commands(root):
        command, repeated = copy.copy(main.commands[name]), defaultdict(list)
        command.params, command.add_help_option = [], False
        for option in main.commands[name].params:
            record = option.get_help_record(root) if isinstance(option, click.Option) else None
            if record and first.setdefault(record, name) != name:
                repeated[first[record]].append(f"`{option.opts[-1]}`")
            else:
                command.params.append(option)
        context = click.Context(command, root, name, help_option_names=[])
        yield from (f"## {name}", f"```text\n{command.get_help(context)}\n```")
        yield from (f"As for [`{other}`](#{other}): {', '.join(names)}." for other, names in repeated.items())


def pages() -> dict[Path, str]:
    return {DOCS / "api.md": "\n\n".join(api_page()) + "\n", DOCS / "commands.md": "\n\n".join(commands_page()) + "\n"}


def _members(kind: Any) -> Iterator[tuple[str, Any]]:
    """The public methods and properties of a class, each as a function."""
    ours = (base for base in getattr(kind, "__mro__", ()) if base.__module__.startswith("agentnet_wm"))
    for name, member in {name: member for base in ours for name, member in vars(base).items()}.items():
        function = next((getattr(member, key) for key in ("fget", "func", "__func__") if hasattr(member, key)), member)
        if inspect.isfunction(function) and not name.startswith("_"):
            yield name, function


def _signature(name: str, function: Any) -> str:
    """Without annotations, which name internal types. The text says what each argument takes."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return "```text\n" + textwrap.fill(f"{name}{bare}", 110, subsequent_indent="    ") + "\n```"


def _markdown(value: Any) -> Iterator[str]:
    """A docstring's parts start at the left margin, and what is indented belongs to the part above."""
    for part in re.split(r"\n\n(?! )", inspect.getdoc(value) or ""):
        heading, _, rest = part.partition("\n")
        body = textwrap.dedent(rest)
        if heading in _LISTS:
            entries = (" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?=\S)", body))
            yield f"{_LISTS[heading]}:\n\n" + "\n".join(f"- `{names}`: {text}" for names, _, text in entries)
        elif heading == "Example:":
            yield f"```py\n{body}\n```"
        elif heading == "Returns:":
            yield f"Returns: {body}"
        else:
            prose, _, table = part.partition("\n\n")
            yield f"{prose}\n\n```text\n{textwrap.dedent(table)}\n```" if table else prose


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
