"""The collector's commands."""

import re
from collections.abc import Callable
from typing import Any

import click

from agentnet_wm.cli.options import Refusing, checking_options, storing_options
from agentnet_wm.core.labels import COORDINATES, ENVIRONMENTS, REPLY_STYLES
from agentnet_wm.core.text import many

_image_option = click.option("--vm-image", metavar="FOLDER", help="Where the vm's image is. Default: beside the cache.")


def _size(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,5})x(\d{1,5})", text.lower())):
        raise click.BadParameter(f"expected a size such as 1280x720; found {text!r}.")
    return int(match[1]), int(match[2])


def _count(name: str, help: str, default: int | None = None, least: int = 1) -> Callable[[Any], Any]:
    said = help if default is None else f"{help} Default: {default}."
    return click.option(name, type=click.IntRange(min=least), default=default, metavar="N", help=said)


_WALKING = (
    click.option("--env", type=click.Choice(ENVIRONMENTS), default="desktop", help="Where to walk. Default: desktop."),
    click.option("--model", metavar="URL", help="An OpenAI-compatible server. Without one, it explores."),
    click.option("--model-name", metavar="NAME", help="The model, if the server has several."),
    click.option(
        "--replies",
        type=click.Choice(REPLY_STYLES),
        default="json",
        help="The form of the model's replies. Default: json.",
    ),
    click.option(
        "--coordinates",
        type=click.Choice(COORDINATES),
        help="How the model gives points. Default: as its name or a trial click shows.",
    ),
    click.option(
        "--temperature",
        type=click.FloatRange(0, 2),
        default=0,
        metavar="T",
        help="The model's temperature for main actions. Default: 0.",
    ),
    _count("--max-tokens", "The longest reply of a model, thinking included.", 8192),
    click.option("--judge", metavar="URL", help="A server whose model judges every walk."),
    click.option("--judge-name", metavar="NAME", help="That model, if the server has several."),
    _count("--steps", "The most on a walk's path.", 15),
    _count("--branches", "For each proposer, at each step.", 5, least=0),
    _count("--rollbacks", "How often a failing walk may go back and try again.", 0, least=0),
    _count("--actions", "The most main actions in a walk, with those that are rolled back."),
    _count("--seed", "It fixes the random draws.", 0, least=0),
    click.option("--screen-size", default="1280x720", callback=_size, metavar="WxH", help="Default: 1280x720."),
    click.option(
        "--sandbox-memory",
        type=click.FloatRange(0, min_open=True),
        default=2,
        metavar="GB",
        help="What a desktop or a terminal may take, with its files. Default: 2.",
    ),
    _image_option,
    _count("--workers", "Walks at once. Default: four per core, as far as memory allows."),
    click.option("--quiet", "-q", is_flag=True, help="Show no progress."),
)


def _walking_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_WALKING):
        command = option(command)
    return command


@click.command(cls=Refusing)
@click.argument("tasks")
@click.argument("batch")
@_walking_options
@_count("--attempts", "Walks of each task.", 1)
@click.option("--ray", metavar="ADDRESS", help="Walk on this Ray cluster.")
@click.option("--publish", metavar="DEST", help="Then append BATCH to this dataset.")
@checking_options
@storing_options
def collect(publish: str | None, quiet: bool, **options: Any) -> None:
    """Walk tasks on a real desktop or in a terminal, trying and undoing alternatives at each step.

    TASKS is JSONL, or a folder of JSON files. Run it again to go on with the tasks that BATCH still lacks.
    """
    from agentnet_wm.cli.display import say, show_append
    from agentnet_wm.collect.collector import collect
    from agentnet_wm.publishing.append import PUBLISHING, append, check_ahead

    publishing = {name: options.pop(name) for name in PUBLISHING}
    if publish:
        check_ahead(publish, options["env"] != "terminal", **publishing)
    elif stray := [name for name in PUBLISHING if publishing[name]]:
        raise click.UsageError(f"--{stray[0].replace('_', '-')} is an option of --publish.")
    result = collect(progress=not quiet, **options)
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in result.dropped.items() if count)
    transitions = f"{result.steps:,} main and {result.branches:,} branch transitions"
    say(f"Collected {many(len(result.walked), 'walk')} in {result.batch}: {transitions}.")
    say(*[f"Already there, and skipped: {many(result.skipped, 'walk')}."] * bool(result.skipped))
    say(f"Undos: {result.undos:,}, of which {result.undo_failures:,} failed. Proposals dropped: {dropped or 'none'}.")
    say(*[f"Rollbacks: {result.rollbacks:,}."] * bool(options["rollbacks"]))
    say(*(f"Note: {note}" for note in result.notes))
    say(*(f"Invalid: {name}: {reason}" for name, reason in result.invalid.items()))
    if publish:
        show_append([append(result.batch, publish, progress=not quiet, **publishing)])


@click.command(cls=Refusing)
@click.argument("tasks")
@click.argument("dest")
@_count("--rounds", "How many, counting those that the work folder has made.", 1)
@_count("--walks", "In each round.", 10)
@click.option(
    "--work", default="grow", metavar="FOLDER", help="The folder for plans, reviews and batches. Default: grow."
)
@click.option(
    "--cells",
    default="application",
    metavar="LIST",
    help="The one or two task fields to cover evenly. Default: application.",
)
@click.option("--writer", metavar="URL", help="A server whose model writes tasks. Default: that of --model.")
@click.option("--writer-name", metavar="NAME", help="That model, if the server has several.")
@_count("--rebuilds", "How often a rejected task is rebuilt.", 2, least=0)
@_count("--max-walks", "The most walks in all rounds together.", least=0)
@_count("--max-model-calls", "The most model calls in all rounds together.", least=0)
@click.option("--plan-only", is_flag=True, help="Write the next round's tasks for you to read, and stop.")
@_walking_options
@checking_options
@storing_options
def grow(quiet: bool, **options: Any) -> None:
    """Grow a dataset where it is thin: plan, review, collect, publish and audit, round by round.

    TASKS is the pool to draw from. After any interruption, run the same command again.
    """
    from agentnet_wm.cli.display import say
    from agentnet_wm.collect.growing import grow

    result = grow(progress=not quiet, **options)
    say(*(f"Warning: {finding}" for finding in result.findings), *(f"Note: {note}" for note in result.notes))
    say(f"Published: {', '.join(result.rounds) or 'nothing'}.")
    say(f"Spent: {many(result.walks, 'walk')} and {many(result.model_calls, 'model call')}.")
    say(f"Reviews: {', '.join(f'{count:,} {verdict}' for verdict, count in result.candidates.items()) or 'none'}.")
    say(*[f"Stopped, as {result.stopped}."] * bool(result.stopped))
    if result.audit:
        say(f"The audit's status is {result.audit.status}. Each round's is in {options['work']}/round-*/audit.html.")
        click.get_current_context().exit(result.audit.status == "FAIL")


@click.command(cls=Refusing)
@click.argument("records", type=click.Path(exists=True))
@click.argument("tasks")
@click.option("--model", metavar="URL", help="A server whose model builds each task's files, set-up and conditions.")
@click.option("--model-name", metavar="NAME", help="The model, if the server has several.")
@click.option(
    "--env", type=click.Choice(["desktop", "vm"]), default="desktop", help="Where its work is run. Default: desktop."
)
@_count("--limit", "The most recordings to take in this run.")
@click.option("--pool", default="v1", metavar="NAME", help="The tasks' pool. Default: v1.")
@click.option("--system", default="ubuntu", help="The recordings' operating system, or any. Default: ubuntu.")
@click.option("--walked", multiple=True, metavar="SOURCE", help="Leave out what this dataset's ledger has walked.")
@_count("--rebuilds", "How often a rejected task is rebuilt.", 2, least=0)
@_count("--max-tokens", "The longest reply of the model, thinking included.", 8192)
@_image_option
@click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
def prepare(quiet: bool, **options: Any) -> None:
    """Turn AgentNet's recordings into tasks for collect and grow.

    TASKS is a .jsonl file or a folder. Run it again to go on where it stopped.
    """
    from agentnet_wm.cli.display import say
    from agentnet_wm.collect.preparing import prepare

    result = prepare(progress=not quiet, **options)
    say(*(f"Needs a model: {name}: {why}" for name, why in result.needs_model.items()))
    say(*(f"Not prepared: {name}: {why}" for name, why in result.failed.items()))
    needing = f" A model is needed for {len(result.needs_model):,} of them." * bool(result.needs_model)
    say(f"Prepared {many(len(result.prepared), 'task')} in {result.tasks}.{needing}")
    say(f"Not prepared: {len(result.failed):,}. Not yet taken: {result.left:,}.")


@click.command("build-vm", cls=Refusing)
@_image_option
@click.option("--package", "packages", multiple=True, metavar="NAME", help="Also install this Debian package.")
@click.option("--mirror", metavar="URL", help="A Debian mirror. Default: this machine's.")
def build_vm(vm_image: str | None, packages: tuple[str, ...], mirror: str | None) -> None:
    """Build the image that `collect --env vm` boots."""
    from agentnet_wm.cli.display import say
    from agentnet_wm.collect.environments.image import build_image, image_folder

    build_image(folder := image_folder(vm_image), packages, mirror)
    say(f"Built the image in {folder}.")
