"""What boosting holds in memory beside its blocks. Sizes are in bytes."""

from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Blocks, Footprint
from daskml_cocoa.trees.growing import histogram
from daskml_cocoa.trees.settings import Settings

_ROW = 8 + 8 + 30  # a row's target, its weight, and its place in a growing tree
_SORTED_ENTRY = 12  # a value and its row
_SKETCH_ENTRY = 32
_CELL = 16  # of a histogram
# A batch cannot be less than one node, with its copies on their way between threads and workers.
_LEAST_HISTOGRAMS = 6
_SORTING = 48 << 20  # a strip of columns, while it is sketched or binned


def by_rows(data: Dataset, blocks: Blocks, settings: Settings, sketch_size: int) -> Footprint:
    outputs, cells = settings.loss.n_outputs, _cells(data, settings)
    stored = data.nnz * (4 if data.sparse else 1 + (settings.max_bin > 255))
    if settings.resketches:
        stored += _SORTED_ENTRY * data.nnz
    further_trees = min(outputs - 1, 8) * 30 * data.n_rows
    return Footprint(
        spillable=stored + (_ROW + 8 * outputs) * data.n_rows,
        per_worker=_LEAST_HISTOGRAMS * _CELL * cells,
        per_thread=_loading(blocks) + (_ROW + 2 * 8 * outputs) * blocks.longest,
        term=_SKETCH_ENTRY * min(sketch_size * data.n_features, data.nnz),
        buffers=_histograms(cells * outputs, settings) + min(further_trees, histogram.SPARE_BYTES),
        remedy="a lower max_bin" if _LEAST_HISTOGRAMS * _CELL * cells > _SORTING else "",
    )


def by_columns(data: Dataset, blocks: Blocks, settings: Settings) -> Footprint:
    """Every worker has all the rows."""
    margins = 8 * settings.loss.n_outputs * data.n_rows
    scanned = data.sparse or settings.tree_method == "exact"
    binned = settings.tree_method != "exact"
    edges, cells = 8 * _cells(data, settings) * binned, 0 if scanned else _cells(data, settings)
    # A block's sketch is made a strip at a time, and then joined. Short columns are in it whole.
    entries = data.nnz * max(recipe.nbytes for recipe in blocks.recipes) / data.nbytes
    sketch = _SKETCH_ENTRY * min(entries, settings.sketch_size * blocks.longest) * binned
    return Footprint(
        spillable=data.nnz * (_SORTED_ENTRY if scanned or settings.resketches else 1),
        spread=edges + _CELL * cells + 64 * data.n_features,
        per_worker=margins + (_ROW + 32) * data.n_rows,
        per_thread=_loading(blocks) + 2 * sketch,
        leader=margins,  # a snapshot on its way
        buffers=_histograms(cells, settings),
        remedy="a lower max_bin" if edges + _CELL * cells > _SORTING else "",
    )


def _cells(data: Dataset, settings: Settings) -> int:
    """The most that one histogram has."""
    numeric = min(min(settings.max_bin, data.n_rows) * data.n_features, data.nnz)
    return numeric + 2 * data.n_features + sum(settings.n_levels.values())


def _histograms(cells: int, settings: Settings) -> int:
    """A level's, and as much again on its way."""
    return min(2 * _CELL * cells * settings.widest_level, histogram.BUDGET_BYTES)


def _loading(blocks: Blocks) -> int:
    largest = max(recipe.nbytes for recipe in blocks.recipes)
    return min(4 * largest, _SORTING)
