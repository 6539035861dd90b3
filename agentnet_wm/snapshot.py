"""A dataset at one revision: its rows, and the ways to train on them."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, cast

import pyarrow as pa
import pyarrow.compute as pc

from agentnet_wm.core.errors import Error, RevisionError
from agentnet_wm.core.labels import CONFIGS, SPLIT_ALIASES, SPLITS
from agentnet_wm.dataset.conditions import NoMatch, conditions_of
from agentnet_wm.dataset.joins import Join
from agentnet_wm.dataset.ledger import notice_table
from agentnet_wm.dataset.opening import ApplyNotices, OpenOptions, open_mixed, open_source, paired
from agentnet_wm.dataset.origins import Shares, origins, shares_by_name
from agentnet_wm.dataset.selection import Selection
from agentnet_wm.dataset.shortest import shortest_successes
from agentnet_wm.prompts.examples import Examples, Targets
from agentnet_wm.prompts.wording import TURNS
from agentnet_wm.screens.sizes import Size, geometry_of
from agentnet_wm.stores.locations import Location, store_to_read
from agentnet_wm.training.items import ItemOptions
from agentnet_wm.training.order import Order
from agentnet_wm.training.ranks import Ranks
from agentnet_wm.training.samples import Pairs, Rollouts, Siblings, Windows
from agentnet_wm.training.stream import Stream, StreamSampler
from agentnet_wm.training.weights import GivenWeights, weights_of

if TYPE_CHECKING:
    import datasets


class Snapshot:
    """Some or all of a dataset's transitions at one revision. Get one from `open_dataset`.

    It never changes: rounds that are appended afterwards do not show in it. `len()` counts its transitions.

    Example:
        data = wm.open_dataset("me/walks", revision="round2")
        for batch in data.filter(split="train").pairs(wm.Fit(640, 360)).loader(batch_size=8):
            print(batch["before"].shape, batch["action_points"].shape, batch["after"].shape)
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    @property
    def revision(self) -> str | tuple[str, ...]:
        """What to pass as `revision=` to open this again: one name, or one per source if they differ."""
        return self._selection.revision

    @property
    def digest(self) -> str:
        """What to cite for the revision: 64 hex digits that are the same wherever its files lie."""
        return self._selection.source.digest

    @property
    def fingerprint(self) -> str:
        """What to cite for the selection: 16 hex digits. Filters that select the same rows of a revision share it."""
        return self._selection.fingerprint

    @property
    def index(self) -> pa.Table:
        """The selected transitions, without their screens and trees. It has `change_class`, and any joined column
        that is not an array.

        In a dataset that something else wrote, the columns that are worked out from screens or trees are null, such as
        `changed_pixels`. Items have them, and so does the index after a filter on one, such as `has_screens=True`.
        """
        return self._selection.shown_index

    @property
    def walks(self) -> pa.Table:
        """The ledger: a row for every walk that was attempted, stored or not.

        Only conditions on a whole walk narrow it, so it stays the denominator of the selection. A withdrawn walk
        keeps its row and its verdict, and has `withdrawn` true. An erased one has `erased` true.
        """
        return self._selection.ledger

    @cached_property
    def notices(self) -> pa.Table:
        """Every withdrawal and correction up to this revision, one row per walk, whether or not they are applied.

        With `apply_notices="latest"` it also has the later ones of this revision's walks.
        """
        return notice_table(self._selection.source.notices)

    def filter(self, *expressions: pc.Expression, **columns: object) -> Self:
        """The rows that meet every condition. A value that the dataset lacks is a warning, or an error if misspelt.

        You can name any plain column of `index` or `walks`, `action_kind`, `has_screens`, `target_role` and
        `target_name`. A key of a row's or its walk's `extra` is named as `extra.KEY`.

        `validation` is accepted for `val`, and `unjudged` for a null outcome, but not in an expression.

        Args:
            expressions: pyarrow expressions, for negation, ranges and "or". A row for which one is null is left out.
            columns: Each takes one value, several or a `range`. `None` matches null. `extra` takes a dict of those.

        Example:
            data.filter(split="train", collection_round=range(1, 3), application=["chrome", "gimp"])
            data.filter(pc.field("application") != "chrome", pc.field("score") >= 0.5, extra={"theme": "dark"})
        """
        conditions = conditions_of(self._selection.fields, expressions, columns)
        for sentence in self._selection.doubts(conditions):
            warnings.warn(sentence, NoMatch, stacklevel=2)
        return type(self)(self._selection.narrowed(conditions))

    def join(self, table: object, *, on: str | None = None, missing: str = "error") -> Self:
        """The same rows with columns of your own, such as latents, captions or scores.

        They arrive in items, batches, filters, prompts and `load_dataset`. A column that holds numbers, or arrays of
        one shape, in every row arrives as NumPy values. A repeated id is an error, and an unused one is ignored.

        The table is copied, so later changes to it have no effect. bfloat16 becomes float32, and a column with a null
        arrives as lists.

        Args:
            table: A pyarrow table, a DataFrame, a `datasets.Dataset`, a dict of columns, or the path of a Parquet or
                Arrow file. A large one is copied to the cache and mapped, so it may be larger than memory.
            on: "transition_id" or "trajectory_id". The default is the first of these that the table has.
            missing: For a selected row that the table lacks: "error", or "drop" to leave the row out.

        Example:
            data = data.join({"transition_id": ids, "latent": np.load("latents.npy", mmap_mode="r")})
            loader = data.pairs(screens=False).loader(256)
        """
        if missing not in ("error", "drop"):
            raise Error(f'missing must be "error" or "drop", not {missing!r}.')
        join = Join(table, on, self._selection.source.cache_dir)
        return type(self)(self._selection.joined(join, drop_missing=missing == "drop"))

    def shortest_successes(self) -> Self:
        """For each task, only the path of the successful walk whose path is shortest.

        A task is a recording within a pool. A path is a walk's main rows that are not `abandoned`. Of equal paths the
        earliest round's is kept, and then the lowest `trajectory_id`'s. Earlier filters on a whole walk, such as
        `hinted=False`, choose which walks compete. `walks` is not narrowed, so it stays the denominator.

        Example:
            data.filter(split="train").shortest_successes().prompts("screens_to_action")
        """
        return type(self)(shortest_successes(self._selection))

    def pairs(
        self,
        size: Size = None,
        *,
        change_mask: bool = False,
        trees: bool = False,
        draw_action: bool = False,
        screens: bool = True,
        progress: bool = True,
    ) -> Pairs:
        """The selected transitions, map-style. This call adds to the tile cache whatever screens it lacks.

        An item is a dict of the index's columns, `before` and `after` as uint8 arrays [height, width, 3], and the
        action as numbers. `Pairs` lists them all.

        Args:
            size: `(width, height)` to stretch to, a `Fit` or a `MultipleOf`. The default keeps the exact pixels.
            change_mask: Add `change_mask`, the pixels in which `before` and `after` differ.
            trees: Add the four accessibility tree columns.
            draw_action: Add `before_drawn`, a copy of `before` with the pointer's action drawn on it.
            screens: False leaves out `before` and `after`, and builds no cache, as for training on joined latents.
            progress: Show a progress bar while the cache is built.
        """
        options = ItemOptions(geometry_of(size), change_mask, trees, draw_action, screens)
        return Pairs(self._selection, options, progress)

    def windows(self, k: int, size: Size = None, *, progress: bool = True, **options: bool) -> Windows:
        """As `pairs`, and each item also has the `k` frames and actions that led to it, oldest first.

        The past is the row's chain of parents, whether or not they are selected. Where it is shorter than `k`, the
        front is zeros and `past_mask` is false. `Windows` lists an item's keys.

        Args:
            k: How many earlier steps, at least 1.
            size, progress, options: As for `pairs`, which has `change_mask`, `trees`, `draw_action` and `screens`.
        """
        return Windows(self._selection, ItemOptions(geometry_of(size), **options), progress, k)

    def rollouts(self, n: int, size: Size = None, *, progress: bool = True, **options: bool) -> Rollouts:
        """As `pairs`, with items of a start screen, `n` actions in a row, and the `n` screens that followed.

        There is one for each selected row that has `n - 1` steps before it, whether or not those are selected.
        `Rollouts` lists an item's keys.

        Args:
            n: How many actions, at least 1.
            size, progress, options: As for `pairs`, which has `change_mask`, `trees`, `draw_action` and `screens`.
        """
        return Rollouts(self._selection, ItemOptions(geometry_of(size), **options), progress, n)

    def siblings(self, size: Size = None, *, progress: bool = True, **options: bool) -> Siblings:
        """As `pairs`, with one item per step: its `before`, and all its selected actions and their outcomes.

        `Siblings` lists an item's keys.

        Args:
            size, progress, options: As for `pairs`, which has `change_mask`, `trees`, `draw_action` and `screens`.
        """
        return Siblings(self._selection, ItemOptions(geometry_of(size), **options), progress)

    def stream(
        self,
        size: Size = None,
        *,
        seed: int = 0,
        shuffle: bool = True,
        main_share: float | None = None,
        weights: GivenWeights | None = None,
        balance: str | None = None,
        mix: int = 16,
        rank: int | None = None,
        world_size: int | None = None,
        **options: bool,
    ) -> Stream:
        """The items of `pairs`, read straight from the dataset with no local copy. Each rank gets its own share.

        Args:
            size, options: As for `pairs`, which has `change_mask`, `trees`, `draw_action` and `screens`.
            seed, shuffle: They fix the order of each epoch. Unshuffled it is the index's.
            main_share, weights, balance: Which rows an epoch has, as for `Pairs.loader`.
            mix: How many row groups to draw from at once. More take more memory.
            rank, world_size: The default is those of `torch.distributed` or `torchrun`, or else a single rank.
        """
        items = ItemOptions(geometry_of(size), **options)
        order, ranks = Order(seed, shuffle, main_share), Ranks(rank, world_size)
        drawn = weights_of(
            order, len(self), weights, balance, self._selection.joins, self._selection.values, self._selection.shares
        )
        return Stream(StreamSampler(self._selection, items, order, drawn, mix, ranks))

    def prompts(
        self,
        task: str,
        size: Size = None,
        *,
        coordinates: str = "pixels",
        prompt: str | None = None,
        targets: Targets | None = None,
        choices: int = 4,
        seed: int = 0,
        turns: int = TURNS,
        streaming: bool = False,
        progress: bool = True,
    ) -> "datasets.Dataset | datasets.IterableDataset":
        """A `datasets.Dataset` of `prompt`, `completion` and `images`, as TRL's `SFTTrainer` takes it.

        Rows that cannot serve the task are left out, with a warning that counts them.

        A text-only task is written to the cache once, because `SFTTrainer` refuses text that is made on demand. With
        `streaming`, call `.shuffle()` and set the trainer's `max_steps`.

        Args:
            task: "screen_to_diff", "screens_to_action" or "choose_outcome". Or with text only: "tree_to_diff",
                "tree_to_tree", or "text_to_text" for a terminal.
            size: Of the images, as for `pairs`. Points in the text are scaled with them.
            coordinates: "pixels" of the resized image, or "0-1000" across it.
            prompt: Your own wording, with fields such as `{action}`, `{instruction}`, `{before}` and joined columns.
            targets: Your own completions by `transition_id`: a mapping, or JSONL with `transition_id` and `target`.
            choices, seed: How many outcomes "choose_outcome" offers at most, and what fixes their draw.
            turns: How many earlier steps "tree_to_tree" shows, as turns of the chat.
            streaming: Give an `IterableDataset`, which keeps no local copy.
            progress: Show a progress bar while a cache is built.
        """
        from agentnet_wm.prompts import trl  # `datasets` takes seconds to import

        examples = Examples(self._selection, task, size, coordinates, prompt, targets, choices, seed, turns, progress)
        return trl.as_stream(examples) if streaming else trl.as_dataset(examples, progress)

    def __len__(self) -> int:
        return len(self._selection)

    def __repr__(self) -> str:
        main = len(self._selection.filter(transition_role="main"))
        where = " + ".join(pin.location for pin in self._selection.source.pins)
        return f"<Snapshot of {where} at {self.revision}: {main:,} main and {len(self) - main:,} branch transitions>"

    def _repr_html_(self) -> str:
        from agentnet_wm.pages.html import selection_html

        return selection_html(self._selection)


def open_dataset(
    source: Location | Sequence[Location],
    revision: str | Sequence[str] | None = None,
    *,
    mapping: Mapping[str, str | None] | Sequence[Mapping[str, str | None] | None] | None = None,
    shares: Shares | None = None,
    apply_notices: ApplyNotices = True,
    token: str | None = None,
    cache_dir: Location | None = None,
) -> Snapshot:
    """Open a dataset at exactly the revision asked for, or raise. No screenshot is read or fetched.

    It may be one that this package wrote, or any other Parquet or Arrow dataset of transitions, steps or episodes.

    Args:
        source: A folder, `hf://datasets/org/name`, `org/name` or an fsspec URL; or a list of any such, to read as one.
            The column `dataset` then says which each row is from.
        revision: Such as "round2"; or one per source. The default is the newest, which needs the Hub to answer.
        mapping: For a dataset that something else wrote, its names for our columns where they are not obvious, such
            as `{"before": "shot_0", "after": "shot_1"}`. None in place of a name ignores a column that has ours.
            With one screen a row, give `"after": "next"` or `"before": "previous"`. `"points"` takes the scale of the
            actions' points, such as "0-1000". For several datasets it may be a list.
        shares: For several datasets, each one's share of an epoch, such as `[3, 1]`. Loaders, streams and prompts go
            by it. The default is each row once.
        apply_notices: Leave out the transitions of withdrawn walks, and give corrected verdicts. True goes by the
            notices up to the revision, and warns of a walk that was withdrawn after it. "latest" applies the later
            ones too. False gives the rows as they were published.
        token: For the Hub. The default is that of `hf auth login` or HF_TOKEN.
        cache_dir: The default is AGENTNET_WM_CACHE, or else `agentnet-wm` in the Hugging Face home.

    Raises:
        RevisionError: There is no such revision, or none such is cached and the Hub is out of reach.

    Example:
        train = wm.open_dataset("me/walks", revision="round2").filter(split="train")
    """
    places = [place for place, _ in paired(source, revision)]
    options = partial(OpenOptions, apply_notices=apply_notices, token=token, cache_dir=cache_dir)
    if isinstance(mapping, Sequence) and not isinstance(mapping, str):
        every = [options(mapping=each) for each in mapping]
    else:
        every = [options(mapping=cast(Any, mapping))] * len(places)
    if len(every) != len(places):
        raise Error(f"Expected one mapping, or a list with one for each of the {len(places)} sources.")
    by_name = shares_by_name(shares, list(map(str, places)))
    opened = open_mixed(source, revision, every) if places[1:] else open_source(source, revision, every[0])
    names = {store_to_read(place, cache_dir, token).location: str(place) for place in places} if places[1:] else {}
    join = origins(opened, names)
    return Snapshot(Selection(opened, (), (join,) if join else (), join, by_name))


def load_dataset(
    source: Location | Sequence[Location] | Snapshot,
    revision: str | Sequence[str] | None = None,
    *,
    split: str | Sequence[str] | None = None,
    size: Size = None,
    streaming: bool = False,
    screens: bool = True,
    mapping: Mapping[str, str | None] | None = None,
    apply_notices: ApplyNotices = True,
    token: str | None = None,
    cache_dir: Location | None = None,
    **columns: object,
) -> "datasets.Dataset | datasets.DatasetDict | datasets.IterableDataset | datasets.IterableDatasetDict":
    """The selected transitions of exactly this revision as `datasets` objects, with decoded screenshots.

    The rows come in the index's order. Only the files that hold selected rows are fetched.

    A joined array arrives as nested lists, or as an array after `with_format("numpy")`, which makes all floats float32.

    Args:
        source, revision, mapping, apply_notices, token, cache_dir: As for `open_dataset`. The source may also be a
            snapshot, which has its own.
        split: "train", "val" or "test" gives a `Dataset`. None or several give a `DatasetDict` of those with rows.
        size: Resize the screens, as for `Snapshot.pairs`. The action, the target, the changes, the sizes and the hashes
            then describe the resized screens. The trees stay as recorded.
        streaming: Give the iterable kinds, which keep no local copy and read only around the selected rows.
        screens: False leaves out the screens and the columns that describe them, and fetches none.
        columns: Conditions, as for `Snapshot.filter`.

    Example:
        rows = wm.load_dataset("me/walks", revision="round2", split="train", transition_role="main")
    """
    import datasets  # it takes seconds

    from agentnet_wm.dataset.huggingface import prepared, streamed

    if revision in CONFIGS:  # where `datasets` takes a config
        raise RevisionError(f"{revision!r} is not a revision. `open_dataset(source)` has `.index` and `.walks`.")
    if size is not None and not screens:
        raise Error("size resizes the screens and moves the points with them, so it does not go with screens=False.")
    if isinstance(split, datasets.NamedSplit):
        split = str(split)
    if not isinstance(source, Snapshot):
        source = open_dataset(
            source, revision, mapping=mapping, apply_notices=apply_notices, token=token, cache_dir=cache_dir
        )
    elif revision not in (None, source.revision):
        raise RevisionError(f"This snapshot is of {source.revision}, not {revision}. Open that revision instead.")
    elif mapping:
        raise Error("This snapshot's columns are mapped already. Pass the mapping to `open_dataset` instead.")
    elif not apply_notices and selection_of(source).source.applied_notices:
        raise Error("This snapshot has its notices applied. Pass apply_notices=False to `open_dataset` instead.")
    elif apply_notices == "latest" and not {*(held := selection_of(source).source).later_notices} <= {*held.notices}:
        raise Error('This snapshot lacks later notices. Pass apply_notices="latest" to `open_dataset` instead.')
    data = selection_of(source.filter(**columns)).filter(split=SPLITS if split is None else split)
    load = partial(streamed if streaming else prepared, geometry=geometry_of(size) if screens else None)
    if isinstance(split, str):
        return load(data, SPLIT_ALIASES.get(split, split))
    splits = {name: load(rows, name) for name in SPLITS if len(rows := data.filter(split=name))}
    return datasets.IterableDatasetDict(splits) if streaming else datasets.DatasetDict(splits)


def selection_of(data: Snapshot) -> Selection:
    """The way in, for the public functions that take a snapshot."""
    return data._selection
