"""One pass over the rows of a horizon, a block per thread, that leaves a few numbers for each row."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from threading import Event, local

from agentnet_wm.core.counts import grouped
from agentnet_wm.core.errors import Error
from agentnet_wm.core.geometry import Box
from agentnet_wm.core.labels import Side
from agentnet_wm.core.work import Threads, progress_bar, usable_cores
from agentnet_wm.dataset.rows import Block, Row
from agentnet_wm.dataset.source import Source
from agentnet_wm.dataset.terminals import terminal_rows
from agentnet_wm.dataset.trees import RowTrees
from agentnet_wm.evaluation.choices import choice_scores, embedding_costs, score_costs
from agentnet_wm.evaluation.differences import Difference
from agentnet_wm.evaluation.horizons import Horizon, ScoredRow
from agentnet_wm.evaluation.metrics import METRICS, NO_CHANGE, RowScore, Scores, planning
from agentnet_wm.evaluation.pointers import Pointers
from agentnet_wm.evaluation.predictions import Prediction, Predictions
from agentnet_wm.evaluation.scales import Aim, refuse_black_bars, refuse_scaled_points
from agentnet_wm.evaluation.screen_scores import Sibling, score_screens
from agentnet_wm.evaluation.tree_scores import RealChange, score_trees, text_scores
from agentnet_wm.evaluation.user_metrics import UserMetrics
from agentnet_wm.evaluation.word_scores import word_f1
from agentnet_wm.prompts.coordinates import Coordinates
from agentnet_wm.screens.decoding import Pixels, ScreenDecoder
from agentnet_wm.screens.ocr import ScreenReader
from agentnet_wm.screens.screen_set import ScreenSet
from agentnet_wm.screens.sizes import Geometry, Native, Placement, Stretch, placement_of

_Said = Callable[[Row], Prediction]

_TEXTS = ("before_a11y_text", "after_a11y_text")


class Scoring:
    def __init__(
        self,
        source: Source,
        horizon: Horizon,
        coordinates: Coordinates,
        everyone: list[Predictions],
        user_metrics: UserMetrics,
        offered: Mapping[str, int],
        reader: ScreenReader | None,
    ) -> None:
        """All the models in `everyone` get the same metrics, at the same sizes. `offered` counts rows' choices."""
        fields = {field for each in everyone for field in each.fields.get(horizon.steps, ())}
        self._kinds = {"diff" if field == "tree" else field for field in fields}
        self._metrics = {name: metric for name, metric in METRICS.items() if metric.needs in self._kinds}
        if horizon.steps > 1:  # noise is told by the shapes that one action leaves
            self._metrics.pop("noop_detection", None)
        if not reader:
            self._metrics.pop("word_f1", None)
        if "image" in self._kinds:
            self._pointers = Pointers(source, horizon.rows)
        self._reader, self._needs_whole_screens = reader, bool(reader or user_metrics.metrics)
        if self._kinds & {"image", "text"}:
            self._metrics |= user_metrics.metrics
        self._source, self._horizon, self._coordinates = source, horizon, coordinates
        self._user_metrics, self._offered = user_metrics, offered
        self._terminal = set(horizon.rows["transition_id"].filter(terminal_rows(source, horizon.rows)).to_pylist())
        self._own = local()
        self._geometries: dict[str, Geometry] = {}
        recorded = horizon.starts.select(["before_width", "before_height"]).to_pydict().values()
        self._stretched: dict[str, tuple[int, int]] = {}
        """The recorded sizes of the screens that are taken to be stretched, as no size was given."""
        for name, width, height in zip(horizon.ids, *recorded, strict=True):
            sizes = {size for each in everyone if (size := each.sizes.get((name, horizon.steps)))}
            if sizes and width and height:
                self._geometries[name] = self._geometry(name, (width, height), sizes)
        [(self._usual, _)] = Counter(self._geometries.values()).most_common(1) or [(Native(), 0)]

    def run(self, predictions: Predictions, boxes: Coordinates, progress: bool, doubt_points: bool) -> Scores:
        """`boxes` says what those in its trees mean."""
        scores, steps, aims = Scores(self._metrics, self._horizon.ids), self._horizon.steps, list[Aim]()
        refuse_black_bars((predictions[name, steps], screen) for name, screen in self._stretched.items())
        pool = Threads(usable_cores())
        by_kind: dict[str, Callable[[list[ScoredRow], _Said, Scores], None]] = {
            "image": partial(self._images, pool.stopping),
            "diff": partial(self._diffs, boxes),
            "action": partial(self._actions, aims),
            "text": self._texts,
            "predicted_embedding": partial(self._plans, "embedding_planning"),
            "goal_scores": partial(self._plans, "score_planning"),
            "chosen_outcome": self._choices,
        }

        def score_block(span: slice) -> None:
            rows = self._horizon.scored_rows(span)
            for kind in by_kind:
                if kind in self._kinds and not pool.stopping.is_set():
                    by_kind[kind](rows, lambda row: predictions[row.transition_id, steps], scores)
            bar.update(len(rows))

        title = "Scoring" if steps == 1 else f"Scoring horizon {steps}"
        with progress_bar(title, len(self._horizon.rows), progress) as bar, pool:
            list(pool.map(score_block, self._horizon.spans()))
        if doubt_points and aims:
            refuse_scaled_points(predictions.name, aims)
        scores.unusable |= {name: why for (name, horizon), why in predictions.faults.items() if horizon == steps}
        return scores

    def _geometry(self, name: str, recorded: tuple[int, int], sizes: set[tuple[int, int]]) -> Geometry:
        given = self._coordinates.geometry
        found = " and ".join(f"{width}x{height}" for width, height in sorted(sizes))
        if len(sizes) > 1:
            raise Error(f"{name} is predicted at {found}. Two models can be compared only at one size.")
        [size] = sizes
        if size == placement_of(given, *recorded)[:2]:
            return given
        if given != Native():
            raise Error(f"{name} is predicted at {found}, which is not what the size {given} gives.")
        self._stretched[name] = recorded
        return Stretch(*size)

    def _images(self, stop: Event, rows: list[ScoredRow], said: _Said, scores: Scores) -> None:
        by_geometry = grouped(
            filter(_is_comparable, rows), lambda each: self._geometries.get(each.row.transition_id, self._usual)
        )
        for geometry, some in by_geometry.items():
            states = _states(some)
            wanted: list[tuple[Row, Side]] = [(state[0].start, "before") for state in states]
            wanted += [(each.row, "after") for each in some] * (1 + self._needs_whole_screens)
            by_block = grouped(wanted, lambda screen: screen[0].block)
            screens = {block: self._source.screens.read(own, geometry) for block, own in by_block.items()}
            for state in (state for state in states if not stop.is_set()):
                placement = placement_of(geometry, *state[0].start.screen("before").size)
                self._of_a_state(state, screens, placement, said, scores)

    def _of_a_state(
        self, state: list[ScoredRow], screens: Mapping[Block, ScreenSet], at: Placement, said: _Said, scores: Scores
    ) -> None:
        def pixels(row: Row, side: Side) -> Pixels:
            return screens[row.block].picture(row.screen(side)).array()

        def guess(scored: ScoredRow, pointer: list[Box]) -> Difference | None:
            name, predicted = scored.row.transition_id, (prediction := said(scored.row)).pixels(decoder)
            scores.set_missing("image", name, predicted is None)
            if predicted is not None and predicted.shape != before.shape:
                raise Error(f"{prediction.origin}: the image is turned by its EXIF data. Save it upright.")
            if self._needs_whole_screens:
                self._user_metrics.add(
                    scores, scored, self._horizon.steps, before, after := pixels(scored.row, "after"), predicted
                )
                if self._reader and scored.change_class == "changed":
                    own = word_f1(self._reader, before, after, predicted, pointer)
                    scores.add([name], [{"word_f1": own}], [{"word_f1": RowScore(0, own.of)}])
            return None if predicted is None else Difference.between(before, predicted)

        before, decoder = pixels(state[0].start, "before"), vars(self._own).setdefault("decoder", ScreenDecoder())
        siblings = [
            Sibling(
                each,
                self._pointers.boxes(each.start, each.row, at),
                Difference.between(before, pixels(each.row, "after")),
            )
            for each in state
        ]
        scores.add(_ids(state), *score_screens(siblings, (guess(each.scored, each.pointer) for each in siblings), at))

    def _diffs(self, boxes: Coordinates, rows: list[ScoredRow], said: _Said, scores: Scores) -> None:
        guesses = {each.row.transition_id: said(each.row).about_trees for each in rows}
        trees = self._trees(rows, RowTrees._fields if any("tag\tname" in (g or "") for g in guesses.values()) else None)
        for state in _states(rows):
            real = (
                RealChange(trees(each), each.row.transition_id in self._terminal, boxes, each.start.before)
                for each in state
            )
            known = {name: each for name, each in zip(_ids(state), real, strict=True) if each.edits() is not None}
            own = [change.guess(guesses[name]) for name, change in known.items()]
            for name, guess in zip(known, own, strict=True):
                scores.set_missing("diff", name, guess.edits is None, guess.fault)
            scores.add(known, *score_trees(list(known.values()), own))

    def _texts(self, rows: list[ScoredRow], said: _Said, scores: Scores) -> None:
        rows = [each for each in rows if each.row.transition_id in self._terminal]
        for scored, own in zip(rows, map(self._trees(rows, _TEXTS), rows), strict=True):
            if (truth := own.after_a11y_text) is not None:
                name, guess, before = scored.row.transition_id, said(scored.row).text, own.before_a11y_text
                scores.set_missing("text", name, guess is None)
                scores.add([name], [text_scores(truth, guess)], [text_scores(truth, before)])
                self._user_metrics.add(scores, scored, self._horizon.steps, before or "", truth, guess)

    def _actions(self, aims: list[Aim], rows: list[ScoredRow], said: _Said, scores: Scores) -> None:
        for row, _, _ in rows:
            placed = row.before or not self._coordinates.moves_points
            if not (placed and (box := row.target_box) and (true := row.action).point and box.contains(true.point)):
                continue
            action = said(row).action
            why = "its action is not understood" if action else None
            scores.set_missing("action", row.transition_id, action is None or action.kind == "unparsed", why)
            point = action.point if action and action.kind == true.kind else None
            if point := point and self._coordinates.to_screen(row.before, point):
                aims.append(Aim(point, true.point, box))
            hit = point and box.contains(point)
            scores.add([row.transition_id], [{"element_hit": RowScore(bool(hit), 1)}], [{}])

    def _plans(self, metric: str, rows: list[ScoredRow], said: _Said, scores: Scores) -> None:
        """Planning without images, where the index tells which siblings have the same outcome."""
        outcomes: dict[str, Hashable] = {
            row.transition_id: None if row.change_class in NO_CHANGE else row.after for row, _, _ in rows if row.after
        }
        typed = [each for each in rows if each.row.transition_id in self._terminal]
        texts = zip(_ids(typed), map(self._trees(typed, _TEXTS), typed), strict=True)
        outcomes |= {name: own.after_a11y_text for name, own in texts if own.after_a11y_text is not None}
        for state in _states(each for each in rows if each.row.transition_id in outcomes):
            ids, guesses = _ids(state), [said(each.row) for each in state]
            costs = score_costs(ids, guesses) if metric == "score_planning" else embedding_costs(guesses)
            for name, own in zip(ids, costs, strict=True):
                scores.set_missing(METRICS[metric].needs, name, own is None)
            goals, alike = [outcomes[name] for name in ids], [[0] * len(ids)] * len(ids)
            scores.add(
                ids, [{metric: planning(goals, costs)}] * len(ids), [{metric: planning(goals, alike)}] * len(ids)
            )

    def _choices(self, rows: list[ScoredRow], said: _Said, scores: Scores) -> None:
        for row in (row for row, _, _ in rows if row.transition_id in self._offered):
            own, chance, missing = choice_scores(guess := said(row), self._offered[row.transition_id])
            why = None if guess.chosen_outcome is None else "it names no letter that was offered"
            scores.set_missing("chosen_outcome", row.transition_id, missing, why)
            scores.add([row.transition_id], [own], [chance])

    def _trees(self, rows: list[ScoredRow], columns: Sequence[str] | None = None) -> Callable[[ScoredRow], RowTrees]:
        """It gives the trees before a row's start and after the row. By default they are enough to compare."""
        trees, blocks = self._source.trees, {row.block for each in rows for row in (each.row, each.start)}
        if columns is None and len(blocks) == 1:
            held = {block: trees.to_compare(block) for block in blocks}
        else:  # one block's lack of XML would call for the other's text
            held = {block: trees.read(block, columns or RowTrees._fields) for block in blocks}

        def of(scored: ScoredRow) -> RowTrees:
            own = held[scored.row.block].of(scored.row)
            start = own if scored.start is scored.row else held[scored.start.block].of(scored.start)
            return own._replace(before_a11y_xml=start.before_a11y_xml, before_a11y_text=start.before_a11y_text)

        return of


def _is_comparable(scored: ScoredRow) -> bool:
    """Where a screen is lacking or changed its size, copying is no baseline."""
    before, after = scored.start.before, scored.row.after
    return before is not None and after is not None and before.size == after.size


def _states(rows: Iterable[ScoredRow]) -> list[list[ScoredRow]]:
    """A branch that was recorded with a start screen of its own is not ranked against the others."""
    states = grouped(rows, lambda each: (each.row.trajectory_id, each.row.step, each.row.before, each.start.before))
    return list(states.values())


def _ids(rows: Iterable[ScoredRow]) -> list[str]:
    return [each.row.transition_id for each in rows]
