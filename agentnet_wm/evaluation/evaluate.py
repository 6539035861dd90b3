"""Evaluating one model on a selection, or two against each other."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.errors import Error, whole_number
from agentnet_wm.core.labels import ROLES
from agentnet_wm.dataset.rows import action_kinds
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.evaluation.calling import like, predictions_of, saved
from agentnet_wm.evaluation.groups import columns_to_group_by, horizon_scores, screens_in_train
from agentnet_wm.evaluation.horizons import horizons_of
from agentnet_wm.evaluation.predictions import CHOOSE_A_SPLIT, GivenPredictions, Predictions
from agentnet_wm.evaluation.report import Evaluation
from agentnet_wm.evaluation.row_scores import row_scores
from agentnet_wm.evaluation.scoring import Scoring
from agentnet_wm.evaluation.user_metrics import UserMetric, UserMetrics
from agentnet_wm.prompts.coordinates import Coordinates
from agentnet_wm.prompts.examples import Examples, RowsLeftOut
from agentnet_wm.screens.ocr import INSTALL, ScreenReader, can_read
from agentnet_wm.screens.sizes import Native, Size, geometry_of
from agentnet_wm.snapshot import Snapshot, selection_of
from agentnet_wm.states.state import WorldModel
from agentnet_wm.stores.locations import Location
from agentnet_wm.stores.scratch import scratch_folder

_OF_SCREENS = {"image", "predicted_embedding", "goal_scores", "chosen_outcome"}


def evaluate(
    data: Snapshot,
    predictions: WorldModel | GivenPredictions,
    *,
    against: WorldModel | GivenPredictions | None = None,
    horizon: int = 1,
    save: Location | None = None,
    words: bool = False,
    metrics: Mapping[str, UserMetric] | None = None,
    by: str | Iterable[str] = (),
    size: Size = None,
    coordinates: str | None = None,
    progress: bool = True,
) -> Evaluation:
    """Score a world model, or its predictions, on every selected row, beside the baseline that copies the input.

    If `data` has several splits and is not filtered by split, the test split is scored, and a prediction for another
    is an error.

    A row with no prediction scores worst. An id that is repeated, or that the dataset lacks, is an error. Only the
    earlier steps of rollouts may repeat, since rollouts share them: the first is scored.

    A prediction has `transition_id`, and any of these:

        image               the next screen: a path, or an array [height, width, 3] of uint8, or of floats from 0 to 1
        html                the next screen as a page, which is drawn with no script, network or file
        diff, tree          a tree diff's text; or the next tree, as XML, as a table or as prompts show it
        unusable            why the model has no answer, which the report counts
        text                what a terminal shows next
        action              pyautogui code, or a dict of `kind`, `x` and `y`
        horizon             how many actions the model took to get here, 1 by default. The copy baseline is then
                            the screen from before the first of them.
        predicted_embedding, true_embedding   for planning: the outcome as the model predicts it and as it encodes it
        goal_scores         for planning: how well this action leads to each sibling's outcome, by `transition_id`
        chosen_outcome      the letter that the model answered to the prompt "choose_outcome"
        offered_outcomes    with chosen_outcome: that column of the prompt's row, which says what each letter showed

    Args:
        data: A snapshot.
        predictions: A world model, which is called as `model(state, action)` and returns an image or a prediction.
            Or its predictions: a JSONL file, or an iterable of dicts.
        against: A second model or its predictions, to compare with row by row, such as `Lookup(train)`.
        horizon: For a model that is called, how many steps it is rolled out.
        save: For a model that is called, a new JSONL file to keep its predictions in, as for the viewer.
        words: Also score images by the words on them, as is always done for `html`. It needs the extra `ocr`.
        metrics: Your own, by name. Each is called as `metric(predicted, item)` for the model and for the copy, and
            returns a number to average, or None to leave the row out. `predicted` is a uint8 image or a terminal's
            text. `item` has `before` and `after` in the same form, `horizon`, and the columns of `data.index`.
        by: Columns to group the scores by: any that `Snapshot.filter` takes, including those that you joined.
        size, coordinates: As the model was trained: see `Snapshot.prompts`. Images that were only stretched need no
            `size`. Points are in pixels by default, and are refused if they are plainly at another scale.
        progress: Show a progress bar.

    Example:
        test = wm.open_dataset("me/walks", revision="round2").filter(split="test")
        print(wm.evaluate(test, model))
    """
    if not isinstance(data, Snapshot):
        raise Error(f'Expected a snapshot, such as `open_dataset(source).filter(split="test")`; found {data!r}.')
    selection, other_splits = rows_to_score(selection_of(data))
    source, scale = selection.source, Coordinates(geometry_of(size), coordinates or "pixels")
    if not len(selection):
        raise Error("The selection holds no transition, so there is nothing to score.")
    # Reading the predictions may run the model for hours, so the other arguments are checked first.
    user_metrics, columns = UserMetrics({} if metrics is None else metrics), columns_to_group_by(selection, by)
    if ((steps := whole_number("horizon", horizon, least=1)) > 1 or save) and not callable(predictions):
        raise Error("horizon and save are for a model that is called. Each prediction has a horizon of its own.")
    reader = _reader(source.cache_dir) if words else None
    by_horizon, tables, unusable = {}, [], Counter[str]()
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder(source.cache_dir))  # the system's may be memory

        def taken(given: GivenPredictions) -> Predictions:
            spool = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            return Predictions(given, selection, spool, scale.geometry, other_splits)

        if callable(first := predictions):
            first = predictions_of(first, selection, steps, scale.geometry, progress)
            first = saved(first, Path(save).expanduser()) if save else first
        everyone = [taken(first)]
        if callable(against):
            longest = max(everyone[0].fields)
            everyone.append(
                taken(like(predictions_of(against, selection, longest, scale.geometry, progress), everyone[0]))
            )
        elif against is not None:
            everyone.append(taken(against))
        # A model that is called gives its boxes in the screen's pixels, as it gets its actions.
        boxes = [Coordinates(Native(), "pixels") if callable(each) else scale for each in (predictions, against)]
        fields = {field for each in everyone for some in each.fields.values() for field in some}
        if metrics and not fields & {"image", "text"}:
            raise Error("Your own metrics score an image or a terminal's text, and no prediction has either.")
        reader = _reader(source.cache_dir) if "html" in fields else reader
        screens = bool(fields & _OF_SCREENS) or (bool(fields & {"action", "tree"}) and scale.moves_points)
        horizons = horizons_of(selection, everyone, screens, progress)
        offered = _offered(selection, everyone) if "chosen_outcome" in fields else {}
        in_train = screens_in_train(selection, screens, progress)
        for ahead in horizons:
            scoring = Scoring(source, ahead, scale, everyone, user_metrics, offered, reader)
            own, *others = (
                scoring.run(*each, progress, coordinates is None) for each in zip(everyone, boxes, strict=False)
            )
            unusable.update(own.unusable.values())
            other = others[0] if others else None
            by_horizon[ahead.steps] = horizon_scores(selection, ahead, columns, in_train, own, other)
            tables.append(row_scores(ahead, everyone[0], own, others))

    table = pa.concat_tables(tables, promote_options="default")
    missing, roles = pc.sum(table["missing"]).as_py(), Counter(selection.index["transition_role"].to_pylist())
    return Evaluation(
        **vars(by_horizon[min(by_horizon)]),
        sources={pin.location: pin.revision for pin in source.pins},
        selection=list(map(str, selection.conditions)),
        rows={role: roles[role] for role in ROLES},
        predictions=len(table) - missing,
        missing=missing,
        unusable=dict(unusable.most_common()),
        outside_selection=everyone[0].outside,
        repeated=everyone[0].repeated,
        image_sizes=dict(Counter(f"{width}x{height}" for width, height in everyone[0].sizes.values()).most_common()),
        by_horizon=by_horizon,
        row_scores=table,
        digest=source.digest,
        fingerprint=selection.fingerprint,
    )


def _reader(cache_dir: Path) -> ScreenReader:
    if not can_read():
        raise Error(f"Scoring the words on screens, as is done for HTML, needs the extra: {INSTALL}")
    return ScreenReader(cache_dir)


def rows_to_score(data: Selection) -> tuple[Selection, set[str]]:
    """With the ids of the rows that are left out only because the test split is the default."""
    rows = replace(data, conditions=tuple(each for each in data.conditions if not each.needs_files)).index
    splits = rows["split"].unique().to_pylist()
    if len(splits) < 2 or any(field.name == "split" for each in data.conditions for field in each.fields):
        return data, set()
    if "test" not in splits:
        raise Error(f"The selection has {' and '.join(splits)} rows, and no test row. {CHOOSE_A_SPLIT}")
    return data.filter(split="test"), set(rows["transition_id"].filter(pc.not_equal(rows["split"], "test")).to_pylist())


def _offered(selection: Selection, everyone: list[Predictions]) -> dict[str, int]:
    """How many outcomes each row of `choose_outcome` has, also where no model answered."""
    answered: dict[str, int] = {}
    for name, count in (each for model in everyone for each in model.offered.items()):
        if (other := answered.setdefault(name, count)) != count:
            raise Error(f"{name} offered one model {other} outcomes and the other {count}. Give both as many choices.")
    with warnings.catch_warnings(action="ignore", category=RowsLeftOut):  # the report counts those as excluded
        examples = Examples(selection, "choose_outcome", choices=max(answered.values()))
    index = selection.index  # prompts with rescaled points leave out the actions that are not parsed
    unparsed = set(index["transition_id"].filter(pc.equal(action_kinds(index), "unparsed")).to_pylist())
    unanswered = (each for each in enumerate(examples.ids.to_pylist()) if each[1] not in answered)
    return {name: len(examples.offered(number)) for number, name in unanswered if name not in unparsed} | answered
