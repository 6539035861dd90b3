"""What the commands have in common: flags, and how a refusal ends."""

import io
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import COORDINATES, ENCODINGS, INPUT_FORMATS
from agentnet_wm.core.text import for_terminal

if TYPE_CHECKING:
    from agentnet_wm.screens.sizes import Size
    from agentnet_wm.snapshot import Snapshot

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)

_Command = TypeVar("_Command", bound=Callable[..., None])


class Refusing(click.Command):
    """Turns a refusal, or a full disk, into its message and exit status 1, and Python's warnings into notes."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale lacks must not fail a finished append
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda said, *_, **__: click.echo(for_terminal(f"Note: {said}"), err=True)
                return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Run the same command again to finish.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (Error, OSError) as error:
            raise click.ClickException("\n".join(map(for_terminal, str(error).split("\n")))) from error


def _mapping(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str | None]:
    for pair in (pair for pair in pairs if "=" not in pair):
        raise click.BadParameter(f"expected OURS=THEIRS, found {pair!r}.")
    return {ours.strip(): theirs or None for ours, _, theirs in (pair.partition("=") for pair in pairs)}


def _quiet(_context: click.Context, _option: click.Parameter, quiet: bool) -> bool:
    if quiet or not sys.stderr.isatty():  # the Hub client's bars, one per file, would flood a log
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
    return quiet


quiet_option = click.option("--quiet", "-q", is_flag=True, callback=_quiet, help="Show no progress.")
also_option = click.option(
    "--also", multiple=True, metavar="SOURCE", help="Read this dataset too, such as the other half."
)
mapping_option = click.option(
    "--map",
    "mapping",
    multiple=True,
    callback=_mapping,
    metavar="OURS=THEIRS",
    help="Name a column of a dataset that something else wrote, as in before=shot_0.",
)


def _shares(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    if given:
        from agentnet_wm.findings.limits import parse_shares

        try:
            parse_shares(option.opts[0], given)
        except Error as error:
            raise click.BadParameter(str(error)) from None
    return given


def checking_options(command: _Command) -> _Command:
    """With the three groups below, these are the `BatchOptions`."""
    shares: dict[str, Any] = {"multiple": True, "callback": _shares, "metavar": "NAME[=SHARE]"}
    return _with(
        command,
        click.option(
            "--allow",
            help="Let through what would stop or wait, or up to this share of it: a finding's name, or unjudged.",
            **shares,
        ),
        click.option(
            "--fail-on",
            help="Also stop on this finding, or above this share of it, as in unparsed-actions=5%.",
            **shares,
        ),
        click.option("--public", is_flag=True, help="It is for a public Hub repository. A new one is made public."),
        click.option(
            "--deep", is_flag=True, help="Read the text on the screens too, as for a public repository. It needs [ocr]."
        ),
        click.option("--keep-broken", is_flag=True, help="Record a broken or abandoned walk as invalid, and go on."),
        click.option(
            "--splits-from", metavar="SOURCE", help="Another dataset, whose recordings keep their splits here too."
        ),
    )


def reading_options(command: _Command) -> _Command:
    return _with(
        command,
        click.option(
            "--format", type=click.Choice(INPUT_FORMATS), default="walks", help="The batch's format. Default: walks."
        ),
        click.option("--task-files", metavar="FOLDER", help="OSWorld: the benchmark's task files, for instructions."),
        click.option(
            "--screenshots",
            type=click.Choice(["before", "after"]),
            help="OSWorld: whether a line's screenshot is from before or after its action.",
        ),
        click.option(
            "--images", metavar="FOLDER", help="AgentNet, odyssey, gui360: the images. Default: beside the records."
        ),
        click.option(
            "--points",
            metavar="SCALE",
            help="If the actions' points are not pixels of the screens: 0-1000, 0-1, or a size such as 1280x720. "
            "Add ,yx if y comes first.",
        ),
        click.option("--resplit", is_flag=True, help="Follow the split rule where a walk gives another split."),
        click.option("--keep-splits", is_flag=True, help="Keep the split that a walk gives, in place of the rule's."),
    )


def storing_options(command: _Command) -> _Command:
    return _with(
        command,
        click.option("--card", metavar="FOLDER", help="Prose for the card, like dataset_card/. Later rounds keep it."),
        click.option(
            "--encoding",
            type=click.Choice(ENCODINGS),
            help="How a new dataset stores screens. Tiles are smaller and quicker to read than png; browsers cannot "
            "show them.",
        ),
        click.option("--keep-bytes", is_flag=True, help="Store screenshot files as they are, whatever the encoding."),
    )


def working_options(command: _Command) -> _Command:
    return _with(
        command,
        click.option(
            "--workers",
            type=click.IntRange(min=1),
            metavar="N",
            help="How many processes to use. Default: one per core.",
        ),
        click.option("--ray", metavar="ADDRESS", help="Encode on this Ray cluster, such as auto or ray://HOST:10001."),
        quiet_option,
    )


def publishing_options(command: _Command) -> _Command:
    dry_run = click.option("--dry-run", is_flag=True, help="Check everything and show what would be added.")
    return _with(command, dry_run, checking_options, reading_options, storing_options, working_options)


def report_options(command: _Command) -> _Command:
    return _with(
        command,
        click.argument("source"),
        click.option(
            "--revision", metavar="R", help="The round or notice to read, such as round2. Default: the newest."
        ),
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    )


def selection_options(command: _Command) -> _Command:
    return _with(
        command,
        click.option(
            "--revision", metavar="R", help="The round or notice to read, such as round2. Default: the newest."
        ),
        also_option,
        mapping_option,
        click.option("--split", metavar="LIST", help="Only these splits, among train,val,test."),
        click.option("--where", multiple=True, metavar="COLUMN=LIST", help="Only rows with one of these values."),
        quiet_option,
    )


def selected(options: dict[str, Any]) -> "Snapshot":
    """Takes the source and the `selection_options` out of `options`."""
    from agentnet_wm.dataset.conditions import filter_values
    from agentnet_wm.snapshot import open_dataset, selection_of

    source, revision, also, split, where = map(options.pop, ("source", "revision", "also", "split", "where"))
    data = open_dataset([source, *also], revision, mapping=options.pop("mapping"))
    for condition in [*where, f"split={split}"] if split else where:
        column, equals, values = condition.partition("=")
        if not equals:
            raise click.BadParameter(f"expected COLUMN=LIST, found {condition!r}.", param_hint="--where")
        data = data.filter(**{column.strip(): filter_values(selection_of(data).fields, column.strip(), values)})
    return data


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> "Size":
    if text is None:
        return None
    from agentnet_wm.screens.sizes import Fit, MultipleOf

    try:
        if match := re.fullmatch(r"(fit:)?(\d+)x(\d+)", text.lower()):
            return Fit(int(match[2]), int(match[3])) if match[1] else (int(match[2]), int(match[3]))
        if re.fullmatch(r"multiple(:\d+){1,3}", text.lower()):
            return MultipleOf(*map(int, text.split(":")[1:]))
    except Error as error:
        raise click.BadParameter(str(error)) from None
    raise click.BadParameter(f"expected 640x360, fit:640x360, multiple:28 or multiple:28:MAX_PIXELS; found {text!r}.")


def model_options(command: _Command) -> _Command:
    return _with(
        command,
        click.option(
            "--size",
            callback=_size,
            metavar="SIZE",
            help="The size of the model's images: 640x360, fit:640x360 or multiple:28.",
        ),
        click.option(
            "--coordinates", type=click.Choice(COORDINATES), help="How the model gives points. Default: pixels."
        ),
    )


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def notice_options(command: _Command) -> _Command:
    return _with(
        command,
        click.option("--reason", required=True, metavar="TEXT", help="The reason, which is shown on the card."),
        click.option("--also", multiple=True, metavar="SOURCE", help="Give the other half the same notice."),
    )


def _with(command: _Command, *options: Callable[[_Command], _Command]) -> _Command:
    for option in reversed(options):
        command = option(command)
    return command
