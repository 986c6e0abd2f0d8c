"""From a `Dataset` to shards that hold binned or sorted features, targets and margins."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data import Dataset, RowBlock
from daskml_cocoa.data.blocks import QUERY_IDS
from daskml_cocoa.data.quantiles.sketch import Sketch
from daskml_cocoa.runtime import Blocks, Shard, Shards, Team
from daskml_cocoa.runtime.storage.disk import DiskBlocks
from daskml_cocoa.runtime.storage.spill import ArrayFile
from daskml_cocoa.trees.growing.fixed_point import WeightBounds
from daskml_cocoa.trees.growing.split import Features
from daskml_cocoa.trees.layouts.by_columns import ColumnLayout
from daskml_cocoa.trees.layouts.by_rows import RowLayout
from daskml_cocoa.trees.layouts.layout import Layout
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.binning import Bins
from daskml_cocoa.trees.storage.holdout import held_out
from daskml_cocoa.trees.storage.level_ranks import Ranks, level_ranks
from daskml_cocoa.trees.storage.missing import blank_missing
from daskml_cocoa.trees.storage.partition import Hold
from daskml_cocoa.trees.storage.parts import BinnedPart, Part, SortedPart, Store, sketch_matrix
from daskml_cocoa.trees.storage.rows import TrainingRows, TreeMargins, with_class_weight
from daskml_cocoa.trees.storage.team_sketch import merged_sketch

from . import footprint
from .ranking import with_queries

BASE_MARGIN = "base_margin"
# Data is wide when histograms, which grow with features, outweigh the work that grows with rows.
_WIDE_FEATURES = 256
_WIDE_ROWS_PER_FEATURE = 500
_WIDE_ENTRIES_PER_FEATURE = 8192
_LEAST_COLUMNS = 64  # each dense column block sorts all rows by node, so it should not be thin
_BLOCKS, _LEAST_BYTES, _MOST_BYTES = 8, 4 << 20, 32 << 20
_SKETCH_ENTRIES = 1 << 18  # for all features, where possible: a reduce holds several sketches


@dataclass(frozen=True)
class Training:
    """Loaded shards, and what `rounds.boost_rounds` must be told about them."""

    shards: Shards
    layout: type[Layout]
    weights: WeightBounds
    threads: int | None
    ranks: Ranks


def is_wide(data: Dataset) -> bool:
    return data.n_features >= _WIDE_FEATURES and (
        data.n_rows <= _WIDE_ROWS_PER_FEATURE * data.n_features
        or data.nnz <= _WIDE_ENTRIES_PER_FEATURE * data.n_features
    )


def row_blocks(data: Dataset, n_outputs: int = 1) -> Blocks:
    return data.row_blocks(None, _block_bytes(data, _LEAST_BYTES), n_outputs)


@contextmanager
def loaded(data: Dataset, settings: Settings, threads: int | None) -> Iterator[Training]:
    layout: type[Layout]
    ranks: Ranks = {}
    by_columns = settings.tree_method == "exact" or is_wide(data)
    size = min(settings.sketch_size, _SKETCH_ENTRIES // data.n_features)
    size = max(size, settings.sketch_size // 4)
    if by_columns:
        blocks = _column_blocks(data, settings)
        blocks = blocks.holding(footprint.by_columns(data, blocks, settings))
    else:
        blocks = row_blocks(data, settings.loss.n_outputs)
        blocks = blocks.holding(footprint.by_rows(data, blocks, settings, size))
    with Shards(blocks, threads=threads) as shards:
        if by_columns:
            y, weight = data.targets()
            weight = with_class_weight(y, weight, settings)
            if settings.validation_fraction:
                with Shards(row_blocks(data), threads=threads) as rows:
                    weight = np.concatenate(rows.map(training_weight, settings))
            if (starts := data.query_starts) is not None:
                y = with_queries(y, np.repeat(starts[:-1], np.diff(starts)), 0)
            shards.prepare(load_columns, settings, y, weight)
            layout, bounds = ColumnLayout, [shards.together(weigh_rows)]
        else:
            whole = shards.together(merged_sketch, partial(sketch_rows, settings, size), size)
            bins = Bins.of(whole, settings.features().n_levels, settings.max_bin)
            if not data.sparse:
                ranks = level_ranks(shards, data.n_rows, settings)
            layout, bounds = RowLayout, shards.prepare(load_rows, settings, bins, ranks)
        totals, peaks, binary = zip(*bounds, strict=True)
        if not sum(totals) > 0:
            raise ValueError(
                "No row with any weight is left to train on. Check class_weight and "
                "scale_pos_weight, or lower validation_fraction."
            )
        weights = WeightBounds(sum(totals), max(peaks), all(binary))
        yield Training(shards, layout, weights, threads, ranks)


def start_from(forest: Forest, training: Training, data: Dataset) -> None:
    """Set the training rows' margins to a forest's, starting from any base margins."""
    if not forest.n_trees and BASE_MARGIN not in data.extra_shapes:
        training.shards.together(set_margin, forest.base[:, None])
    elif training.layout is RowLayout:
        training.shards.map(predict_margin, forest)
    else:
        with Shards(row_blocks(data, forest.n_outputs), threads=training.threads) as rows:
            margin = np.hstack(rows.map(margin_of_rows, forest))
        training.shards.together(set_margin, margin)


def targets_of(block: RowBlock) -> Array:
    """A block's y, as objectives and metrics read it."""
    assert block.y is not None
    qid = block.extra.get(QUERY_IDS)
    return block.y if qid is None else with_queries(block.y, qid, block.start)


def training_weight(shard: Shard, settings: Settings) -> Array | None:
    """Sample weights times class weights, and zero for rows that are held out."""
    block, y = shard.block, targets_of(shard.block)
    weight = with_class_weight(y, block.weight, settings)
    if settings.validation_fraction:
        weight = ~held_out(settings, block, y) * (1.0 if weight is None else weight)
    return weight


def _block_bytes(data: Dataset, least: int) -> int:
    return min(max(data.nbytes // _BLOCKS + 1, least), _MOST_BYTES)


def _column_blocks(data: Dataset, settings: Settings) -> Blocks:
    if data.sparse or settings.tree_method == "exact":
        size = _block_bytes(data, _LEAST_BYTES // 4)  # a scan takes longer for each byte
    else:
        thin = _LEAST_COLUMNS * data.nbytes // data.n_features
        size = max(_block_bytes(data, _LEAST_BYTES), thin)
    return data.column_blocks(block_bytes=size)


def _is_full(shard: Shard) -> bool:
    return shard.spill is not None and not shard.spill.has_room()


def _folders(shard: Shard, settings: Settings) -> tuple[str, ...]:
    return settings.folders or ((shard.spill.folder,) if shard.spill else ())


def _store(shard: Shard, settings: Settings) -> Store:
    if settings.folders or _is_full(shard):
        return partial(DiskBlocks, _folders(shard, settings), first_folder=shard.index)
    return list


def holder(shard: Shard, settings: Settings) -> Hold:
    """Rows' state goes to disk only when it must, since every tree writes it."""
    if _is_full(shard):
        folders = _folders(shard, settings)
        return ArrayFile(folders[shard.index % len(folders)]).hold
    return _resident


def _resident(array: Array) -> Array:
    """Fresh zeros take no memory until they are written, which would mislead later blocks."""
    return array.copy() if array.flags.writeable else array


def _features_of(shard: Shard, features: Features, settings: Settings) -> Matrix:
    return blank_missing(shard.block.X, settings.missing, features.n_levels > 0)


def sketch_rows(settings: Settings, size: int, shard: Shard) -> Sketch:
    weight = training_weight(shard, settings)
    X = _features_of(shard, settings.features(), settings)
    return sketch_matrix(X, weight, settings.missing, size)


def load_rows(shard: Shard, settings: Settings, bins: Bins, ranks: Ranks) -> WeightBounds:
    block, features = shard.block, settings.features()
    X, store = _features_of(shard, features, settings), _store(shard, settings)
    y, weight = targets_of(block), training_weight(shard, settings)
    shard.cache["parts"] = [BinnedPart(X, features, bins, settings, store, ranks)]
    shard.cache["rows"] = rows = TrainingRows(
        y, weight, block.start, settings, holder(shard, settings)
    )
    return rows.weight_bounds


def load_columns(shard: Shard, settings: Settings, y: Array, weight: Array | None) -> None:
    start = shard.block.start
    features = settings.features(range(start, start + shard.block.X.shape[1]))
    X, store = _features_of(shard, features, settings), _store(shard, settings)
    shard.cache["make_rows"] = partial(_all_rows, y, weight, settings)  # for one on each worker
    if sparse.issparse(X):  # an empty column cannot split, and hashed features have many
        scanned, binned = np.diff(X.indptr) > 0, np.zeros(X.shape[1], np.bool_)
    else:
        scanned = (features.n_levels == 0) & (settings.tree_method == "exact")
        binned = ~scanned
    parts: list[Part] = []
    if scanned.any():
        parts.append(SortedPart(*_subset(X, features, scanned), weight, settings, store))
    if binned.any():
        X, features = _subset(X, features, binned)
        sketch = sketch_matrix(X, weight, settings.missing, settings.sketch_size)
        bins = Bins.of(sketch, features.n_levels, settings.max_bin)
        parts.append(BinnedPart(X, features, bins, settings, store, {}))
    shard.cache["parts"] = parts


def _all_rows(y: Array, weight: Array | None, settings: Settings) -> TrainingRows:
    return TrainingRows(y, weight, 0, settings)


def weigh_rows(team: Team) -> WeightBounds:
    return ColumnLayout.rows_of(team).weight_bounds


def _subset(X: Matrix, features: Features, chosen: Array) -> tuple[Matrix, Features]:
    if chosen.all():
        return X, features
    return X[:, chosen], features.take(chosen)


def set_margin(team: Team, margin: Array) -> None:
    if "make_rows" in team.shards[0].cache:
        ColumnLayout.rows_of(team).margin[:] = margin
        return
    for shard in team.shards:
        shard.state = shard.cache["rows"].adopt(TreeMargins(margin))


def margin_of_rows(shard: Shard, forest: Forest) -> Array:
    return forest.margin(shard.block.X, start=shard.block.extra.get(BASE_MARGIN))


def predict_margin(shard: Shard, forest: Forest) -> None:
    shard.state = shard.cache["rows"].adopt(TreeMargins(margin_of_rows(shard, forest)))
