"""The `agentnet-wm` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from agentnet_wm.cli.collect import build_vm, collect, grow, prepare
from agentnet_wm.cli.evaluate import evaluate
from agentnet_wm.cli.options import (
    OUTPUT_FILE,
    SETTINGS,
    Refusing,
    also_option,
    checking_options,
    given,
    mapping_option,
    model_options,
    notice_options,
    publishing_options,
    reading_options,
    report_options,
    selected,
    selection_options,
    storing_options,
    working_options,
)
from agentnet_wm.cli.upload import upload
from agentnet_wm.cli.view import view
from agentnet_wm.core.errors import Error
from agentnet_wm.core.labels import EXPORT_LAYOUTS, OUTCOMES, PROMPT_TASKS
from agentnet_wm.core.text import many
from agentnet_wm.core.version import __version__


@click.group(context_settings=SETTINGS)
@click.version_option(__version__, prog_name="agentnet-wm")
def main() -> None:
    """Publish GUI transitions as an append-only Hugging Face dataset, in tagged rounds."""


def _outcomes(_context: click.Context, _option: click.Parameter, given: str | None) -> tuple[str, ...] | None:
    from agentnet_wm.publishing.destination import parse_outcomes

    try:
        return parse_outcomes(given)
    except Error as error:
        raise click.BadParameter(str(error)) from None


@main.command(cls=Refusing)
@click.argument("batch")
@click.argument("dest")
@click.option(
    "--outcomes",
    metavar="LIST",
    callback=_outcomes,
    help="Store only the transitions of these, among success,partial,failure,unjudged. Fixed by the first append.",
)
@click.option(
    "--round",
    type=click.IntRange(min=1),
    metavar="N",
    help="Commit as round N, succeed if round N already is this batch, and otherwise refuse.",
)
@publishing_options
def append(batch: str, dest: str, quiet: bool, **options: Any) -> None:
    """Publish a folder of walks as the next round.

    DEST is a folder, hf://datasets/ORG/NAME or s3://BUCKET/PREFIX. The first append creates the dataset, and
    repeating one is harmless.
    """
    from agentnet_wm.cli.display import show_append
    from agentnet_wm.publishing.append import append

    show_append([append(batch, dest, progress=not quiet, **options)], options["dry_run"], tables=True)


for command in (upload, prepare, collect, grow, build_vm, evaluate, view):
    main.add_command(command)


_text_option = click.option("--text", multiple=True, metavar="TEXT", help="Redact this too, such as a name.")


@main.command(cls=Refusing)
@click.argument("batch")
@click.argument("out")
@_text_option
@click.option("--box", multiple=True, metavar="WALK:X,Y,W,H", help="Paint over this area in every screen of one walk.")
@click.option("--allow", type=click.Choice(["unjudged"]), help="Also take the runs that have no verdict yet.")
@click.option("--keep-broken", is_flag=True, help="Record a broken or abandoned walk as invalid, and go on.")
@reading_options
@working_options
def redact(quiet: bool, **options: Any) -> None:
    """Write a copy of BATCH without its secrets and personal data, in the new folder OUT. It needs the extra ocr."""
    from agentnet_wm.cli.display import show_redaction
    from agentnet_wm.publishing.redact import redact

    show_redaction(redact(progress=not quiet, **options))


@main.command(cls=Refusing)
@click.argument("source")
@click.argument("dest")
@click.argument("more_ids", nargs=-1, metavar="")
@click.option("--revision", metavar="R", help="Copy up to this one, such as round2. The default is the newest.")
@mapping_option
@click.option(
    "--erase",
    multiple=True,
    metavar="ID...",
    help="Leave these walks' screens, trees, actions and texts out of the copy.",
)
@click.option("--reason", metavar="TEXT", help="Why they are erased. It is shown on the card.")
@click.option("--redact", is_flag=True, help="Take secrets and personal data out of the copy. It needs [ocr].")
@_text_option
@checking_options
@storing_options
@working_options
def copy(erase: tuple[str, ...], more_ids: tuple[str, ...], quiet: bool, **options: Any) -> None:
    """Copy a dataset, or convert one that something else wrote.

    The copy has the same rounds, tags, splits and notices. DEST is a folder, hf://datasets/ORG/NAME or
    s3://BUCKET/PREFIX. Run it again to go on after an interruption, or to bring new rounds.
    """
    from agentnet_wm.cli.display import show_copy
    from agentnet_wm.publishing.copy import copy

    if more_ids and not erase:
        raise click.UsageError(f"Got unexpected extra argument ({more_ids[0]})")
    show_copy(copy(erase=(*erase, *more_ids), progress=not quiet, **options))


@main.command(cls=Refusing)
@report_options
@also_option
@mapping_option
def info(
    source: str, revision: str | None, also: tuple[str, ...], mapping: dict[str, str | None], as_json: bool
) -> None:
    """Show a dataset's numbers, as its card gives them.

    SOURCE is a folder, hf://datasets/ORG/NAME, ORG/NAME or an fsspec URL.
    """
    from agentnet_wm.cli.display import show_summary, warnings_as_notes
    from agentnet_wm.core.citation import selection_fingerprint
    from agentnet_wm.dataset.opening import OpenOptions, read_info

    with warnings_as_notes(err=as_json):
        location, digest, summary, account = read_info([source, *also], revision, OpenOptions(mapping=mapping))
    if as_json:
        numbers = asdict(summary)
        counts = numbers.pop("counts")
        head = {"location": location, "rounds": len(summary.by_round), **counts.pop("total")}
        head |= {"status": account.status, "walks": asdict(account.denominators)}
        head |= {
            "attempts_known": account.attempts_known,
            "digest": digest,
            "fingerprint": selection_fingerprint(digest),
        }
        click.echo(json.dumps(head | numbers | counts, indent=2))
    else:
        show_summary(location, digest, summary, account)


@main.command(cls=Refusing)
@report_options
@click.option("--deep", is_flag=True, help="Also decode every screen, and check it against the index.")
def verify(source: str, revision: str | None, as_json: bool, deep: bool) -> None:
    """Check that a dataset is what its log says. Exit 1 if it has a fault."""
    from agentnet_wm.cli.display import show_verification
    from agentnet_wm.verify.verification import verify

    result = verify(source, revision, deep=deep)
    if as_json:
        click.echo(json.dumps({"ok": result.ok} | asdict(result), indent=2))
    else:
        show_verification(result)
    click.get_current_context().exit(0 if result.ok else 1)


@main.command(cls=Refusing)
@report_options
@also_option
@mapping_option
@click.option(
    "--human-verdicts", metavar="FILE", help="A CSV or JSONL file of people's verdicts, to measure the judge against."
)
@click.option("--tasks", metavar="FILE", help="CSV or JSONL of the tasks that should be walked, for coverage.")
@click.option("--cells", metavar="LIST", help="The one or two columns of the coverage grid. Default: application.")
@click.option(
    "--min-walks",
    type=click.IntRange(min=1),
    default=3,
    metavar="N",
    help="A cell with fewer valid walks is thin. Default: 3.",
)
@click.option("--full", is_flag=True, help="Print every section, and not only the summary.")
@click.option("--html", type=OUTPUT_FILE, help="Also write the report here, as one page with charts.")
@click.option("--next", "next_file", type=OUTPUT_FILE, help="Also write the tasks to collect next, as JSONL or CSV.")
@click.option("--strict", is_flag=True, help="Exit 1 on limitations too.")
@checking_options
@reading_options
@working_options
def audit(
    source: str,
    also: tuple[str, ...],
    as_json: bool,
    full: bool,
    html: Path | None,
    next_file: Path | None,
    strict: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Give the whole account of a release, and what to collect next. Exit 1 if its status is FAIL.

    --deep reads every tree and screen. SOURCE may also be a batch that is not published yet. It fails if append
    would refuse it with the same options.
    """
    from agentnet_wm.audit.report import audit

    report = audit([source, *also], progress=not quiet, **options)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else str(report) if full else report.summary())
    if html:
        html.write_text(report.to_html(), "utf-8")
    if next_file:
        report.write_next(next_file)
    click.get_current_context().exit(int(report.status != "PASS" if strict else report.status == "FAIL"))


@main.command(cls=Refusing)
@click.argument("source")
@click.argument("file")
@click.option("--also", multiple=True, metavar="SOURCE", help="Give the other half the same notice.")
def verdicts(source: str, file: str, also: tuple[str, ...]) -> None:
    """Append a notice with the human verdicts in FILE, so that the card says how often the judge agrees."""
    from agentnet_wm.cli.display import show_agreement, show_notices
    from agentnet_wm.dataset.opening import OpenOptions, read_info
    from agentnet_wm.publishing.notices import publish_verdicts

    show_notices(publish_verdicts([source, *also], file))
    show_agreement(read_info([source, *also], None, OpenOptions()).account)


@main.command(cls=Refusing)
@click.argument("source")
@click.argument("ids", nargs=-1, required=True)
@notice_options
def withdraw(source: str, ids: tuple[str, ...], reason: str, also: tuple[str, ...]) -> None:
    """Append a notice that withdraws the walks with these trajectory ids. It erases nothing, and is final."""
    from agentnet_wm.cli.display import show_notices
    from agentnet_wm.publishing.notices import withdraw

    show_notices(withdraw([source, *also], ids, reason=reason))


@main.command(cls=Refusing)
@click.argument("source")
@click.argument("trajectory_id", metavar="ID")
@click.option("--outcome", required=True, type=click.Choice(OUTCOMES), help="The right verdict.")
@notice_options
def correct(source: str, trajectory_id: str, outcome: str, reason: str, also: tuple[str, ...]) -> None:
    """Append a notice that corrects a walk's verdict. Its rows stay in the half they are in."""
    from agentnet_wm.cli.display import show_notices
    from agentnet_wm.publishing.notices import correct

    show_notices(correct([source, *also], trajectory_id, outcome=outcome, reason=reason))


@main.command(cls=Refusing)
@click.argument("source")
@click.argument("out")
@click.option(
    "--layout", type=click.Choice(EXPORT_LAYOUTS), default="walks", help="The layout to write. Default: walks."
)
@selection_options
@click.option("--task", type=click.Choice(PROMPT_TASKS), help="sharegpt: what to predict. Default: screen_to_diff.")
@model_options
@click.option("--prompt", metavar="TEXT", help="sharegpt: your own wording, with fields such as {action}.")
@click.option("--targets", metavar="FILE", help="sharegpt: your own completions, as JSONL of transition_id and target.")
@click.option("--choices", type=int, metavar="N", help="sharegpt: the outcomes that choose_outcome offers. Default: 4.")
@click.option("--seed", type=int, metavar="N", help="sharegpt: the seed by which those outcomes are drawn.")
@click.option("--turns", type=int, metavar="N", help="sharegpt: the earlier steps that tree_to_tree shows. Default: 2.")
def export(out: str, layout: str, quiet: bool, **options: Any) -> None:
    """Write a dataset, or a selection of its rows, as files in the new folder OUT."""
    from agentnet_wm.cli.display import say, warnings_as_notes
    from agentnet_wm.exports.export import export

    with warnings_as_notes():
        rows = export(selected(options), out, layout, progress=not quiet, **given(options))
        say(f"Wrote {many(rows, 'row')} to {out}.")


@main.command(cls=Refusing)
@click.argument("records", type=click.Path(exists=True, path_type=Path))
@click.option("--walked", multiple=True, metavar="SOURCE", help="Leave out what this dataset's ledger has walked.")
@click.option("--system", default="ubuntu", show_default=True, help="The recordings' operating system, or any.")
@click.option("--pool", metavar="NAME", help="Name the pool. Walks of other pools then leave nothing out.")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Draw this many. Default: all.")
@click.option("--seed", default=0, show_default=True, help="The seed of the order.")
def pool(system: str, **options: Any) -> None:
    """Print the tasks in AgentNet's RECORDS that are still to be walked, as JSONL."""
    from agentnet_wm.tasks.draws import draw_pool

    tasks = draw_pool(system=system.lower(), **options)
    for task in tasks:
        click.echo(json.dumps(task))
    click.echo(f"Drew {many(len(tasks), 'task')}.", err=True)


@main.command(cls=Refusing)
@click.argument("kinds", nargs=-1)
@click.option("--clear", is_flag=True, help="Delete it, or only the KINDS named.")
def cache(kinds: tuple[str, ...], clear: bool) -> None:
    """Show the size of the local cache, or clear it. It is rebuilt as needed."""
    from agentnet_wm.cli.display import show_cache
    from agentnet_wm.stores import cache
    from agentnet_wm.stores.scratch import clear_cache

    if unknown := set(kinds) - cache.KINDS.keys():
        raise click.BadParameter(f"expected any of {', '.join(cache.KINDS)}; found {min(unknown)}.", param_hint="KINDS")
    root = cache.cache_root()
    if clear:
        clear_cache(root, kinds or cache.KINDS)
    sizes = cache.sizes(root)
    show_cache(root, [(kind, sizes[kind], cache.KINDS[kind]) for kind in kinds or cache.KINDS])
