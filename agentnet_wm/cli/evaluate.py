"""The command that scores a model."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from agentnet_wm.cli.options import Refusing, given, model_options, selected, selection_options
from agentnet_wm.core.labels import PREDICTING

if TYPE_CHECKING:
    from agentnet_wm.snapshot import Snapshot

_LOOKUP = "lookup"
_OF_A_SERVER = ("task", "model_name", "prompt", "turns", "max_tokens")


@click.command(cls=Refusing)
@click.argument("source")
@click.argument("predictions", required=False)
@click.option(
    "--model", metavar="URL", help="In place of PREDICTIONS: an OpenAI-compatible server to ask, or `lookup`."
)
@click.option("--model-name", metavar="NAME", help="The model, if its server has several.")
@click.option("--task", type=click.Choice(list(PREDICTING)), help="What it was trained on. Default: tree_to_diff.")
@click.option("--prompt", metavar="TEXT", help="Its wording, if that was your own.")
@click.option("--turns", type=int, metavar="N", help="The earlier steps that tree_to_tree shows. Default: 2.")
@click.option("--max-tokens", type=int, metavar="N", help="The most that a reply may have. Default: 8192.")
@click.option("--horizon", type=int, metavar="N", help="Roll --model out for this many steps.")
@click.option("--save", metavar="FILE", help="Keep the predictions of --model in this new JSONL file.")
@click.option(
    "--against", metavar="FILE", help="A second model's predictions, or `lookup`, to compare with row by row."
)
@click.option("--words", is_flag=True, help="Also score images by the words on them. It needs the extra `ocr`.")
@click.option("--by", multiple=True, metavar="COLUMN", help="Also group the scores by this column. Repeatable.")
@model_options
@selection_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def evaluate(predictions: Any, model: str | None, as_json: bool, quiet: bool, **options: Any) -> None:
    """Score a model beside the copy baseline, on the test split unless --split names another.

    PREDICTIONS is JSONL: transition_id, and any of image (a path), html, diff, tree, text and action. A step of a
    rollout also has horizon. To score a choice among siblings, give goal_scores, chosen_outcome with the prompt's
    offered_outcomes, or predicted_embedding with true_embedding. `lookup` repeats the nearest row of the train split.
    """
    from agentnet_wm.evaluation.evaluate import evaluate

    if (predictions is None) == (model is None):
        raise click.UsageError("Give either PREDICTIONS or --model.")
    served = given({name.removeprefix("model_"): options.pop(name) for name in _OF_A_SERVER})
    if served and model in (None, _LOOKUP):
        raise click.UsageError("--task, --model-name, --prompt, --turns and --max-tokens are for --model URL.")
    data = selected(options)
    if model == _LOOKUP:
        predictions = _lookup(data, quiet)
    elif model:
        from agentnet_wm.models.served import ServedModel

        predictions = ServedModel(model, **served, **given({name: options[name] for name in ("size", "coordinates")}))
    if options["against"] == _LOOKUP:
        options["against"] = _lookup(data, quiet)
    report = evaluate(data, predictions, progress=not quiet, **given(options))
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else str(report))


def _lookup(data: "Snapshot", quiet: bool) -> object:
    from agentnet_wm.models.lookup import Lookup
    from agentnet_wm.snapshot import Snapshot, selection_of

    return Lookup(Snapshot(replace(selection_of(data), conditions=())).filter(split="train"), progress=not quiet)
