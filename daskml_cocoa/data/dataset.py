"""The user's X, y and weights: evaluated once, checked, and ready to be cut into blocks."""

import hashlib
import numbers
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.runtime.blocks import Blocks, Recipe
from daskml_cocoa.runtime.shard import Shard
from daskml_cocoa.runtime.shards import Shards

from . import checks, describe, inference, queries
from .blocks import GROUPS, QUERY_IDS, BlockFormat, build_columns, build_rows, build_with_targets
from .columns.levels import is_text
from .convert import is_frame
from .grid import BLOCK_BYTES, Grid
from .lazy.offsets import describe_offsets
from .schema import Schema
from .slabs import SLAB_MARGINS

dask = deferred("dask")


class Dataset:
    """A context in which any input is available as blocks. Entering it refuses bad input.

    Parameters
    ----------
    X, y, weight : NumPy, SciPy, pandas or Dask data
        Chunked in any way, and each in its own. `y` and `weight` may be None.
    task : {"regression", "multioutput", "classification"}
        Whether `y` is one real number per row, any number of them, or a label.
    raw : bool
        Allow NaN, infinity, times, and categories, which become their levels' positions.
    like : Dataset or Schema
        Read columns (and, from a Dataset, labels) as they were read for training.
    extra : dict
        Further inputs with a value for each row, by the name of the user's argument, such as
        "offset". Blocks hold them as float64, but "qid" in its own type. None is left out. All
        but "qid" and "groups" are offsets, which may be -inf in rows of weight 0. A single number
        stands for every row's offset or weight.
    estimator : str
        The class that is to be fitted, whose kernels the workers compile while the data loads.

    Attributes
    ----------
    n_rows, n_features, nnz : int
    sparse : bool
    dtype : float32 or float64
    widened : tuple of int
        The columns of a table that came as float32, if blocks hold them as float64.
    infinite : bool
        Whether X holds infinity, which blocks hold as the largest float32.
    schema : Schema
    classes : ndarray or None
    target_shape : tuple
        One row's target: () or (n_targets,).
    target_range : (float, float)
        The lowest and highest real-valued target.
    weighted : bool
    extra_shapes : dict
        One row's shape in each further input: () for a single column, or else (width,).
    query_starts : ndarray or None
        With "qid", each query's first row and then `n_rows`. Row blocks hold whole queries.
    """

    schema: Schema
    dtype: np.dtype[np.floating]
    infinite: bool
    _class_counts: Array
    classes: Array | None = None
    query_starts: Array | None = None
    target_shape: tuple[int, ...] = ()
    target_range = (np.inf, -np.inf)

    def __init__(
        self,
        X: Data,
        y: Data | None = None,
        weight: Data | None = None,
        *,
        task: Literal["regression", "multioutput", "classification"] = "regression",
        raw: bool = False,
        like: "Dataset | Schema | None" = None,
        extra: Mapping[str, Data] | None = None,
        estimator: str = "",
    ) -> None:
        self._estimator = estimator
        self._given = {"X": checks.as_features(X)}
        self._constants: dict[str, float] = {}
        for name, values in {"y": y, "sample_weight": weight, **(extra or {})}.items():
            if isinstance(values, numbers.Real) and name not in ("y", QUERY_IDS):
                self._constants[name] = float(values)
            elif values is not None:
                self._given[name] = checks.as_values(values, name)
        self._extra = [name for name, values in (extra or {}).items() if values is not None]
        self._task, self._raw, self._like = task, raw, like
        self._known = like.schema if isinstance(like, Dataset) else like
        self._grids: dict[str, Grid] = {}

    def __enter__(self) -> Self:
        from daskml_cocoa.runtime.cluster.session import Session  # imports distributed
        from daskml_cocoa.runtime.cluster.warming import Coming

        X = self._given["X"]
        has_levels = self._raw and is_frame(X) and any(each.kind in "OU" for each in X.dtypes)
        with ExitStack() as stack:
            self._session = stack.enter_context(Session(fit=Coming(self._estimator, has_levels)))
            self._load()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    def nbytes(self) -> int:
        return int(self._grids["X"].nbytes.sum())

    @property
    def n_chunks(self) -> tuple[int, int]:
        """How many non-empty chunks X came in, down and across."""
        X = self._grids["X"]
        return int(np.count_nonzero(X.heights)), int(np.count_nonzero(X.widths))

    def row_blocks(
        self, n_blocks: int | None = None, block_bytes: int = BLOCK_BYTES, n_outputs: int = 1
    ) -> Blocks:
        """Exactly `n_blocks`, or else the chunks, merged and split to at most `block_bytes`.

        With several outputs, they are also short enough for a number for each row and output.
        """
        longest = max(SLAB_MARGINS // n_outputs, self.n_features) * (n_outputs > 1)
        spans = self._grids["X"].spans(0, n_blocks, block_bytes, longest)
        if self.query_starts is not None:
            spans = queries.whole_queries(spans, self.query_starts)
        return self._rows(spans, ("X", "y", "sample_weight", *self._extra))

    def column_blocks(self, n_blocks: int | None = None, block_bytes: int = BLOCK_BYTES) -> Blocks:
        X = self._grids["X"]
        spans = X.spans(1, n_blocks, block_bytes)
        return self._blocks(build_columns, spans, lambda span: [X.pieces(columns=span)])

    def with_targets(self, columns: Blocks) -> Blocks:
        """Column blocks, with all of y, the weights and the further inputs in the first."""
        first, *others = columns.recipes
        (rows,) = self._rows([range(self.n_rows)], ("y", "sample_weight", *self._extra)).recipes
        build = partial(build_with_targets, first.build, rows.build, len(first.pieces))
        first = replace(first, build=build, pieces=first.pieces + rows.pieces, resident=rows.nbytes)
        return replace(columns, recipes=[first, *others])

    def target_blocks(self) -> Blocks:
        """Row blocks with y, the weights and the further inputs, but without X."""
        spans = self._grids["y"].spans(0, None, BLOCK_BYTES)
        return self._rows(spans, ("y", "sample_weight", *self._extra))

    def widen_classes(self, classes: Array) -> None:
        """Number the labels by their positions in `classes`, which include them all."""
        assert self.classes is not None
        counts = np.zeros(len(classes), np.int64)
        counts[np.searchsorted(classes, self.classes)] = self._class_counts
        self.classes, self._class_counts = classes, counts
        vars(self).pop("class_totals", None)

    def targets(self) -> tuple[Array, Array | None]:
        """All of y and the weights, on the client, as a row block would hold them."""
        (recipe,) = self._rows([range(self.n_rows)], ("y", "sample_weight")).recipes
        block = recipe.build(self._session.fetch([piece.source for piece in recipe.pieces]))
        return block.y, block.weight

    @cached_property
    def class_totals(self) -> Array:
        """The summed weight of each class."""
        assert self.classes is not None
        if not self.weighted:
            return self._class_counts.astype(np.float64)
        return self._sum_over_weights("y", _weigh_classes, len(self.classes))

    @cached_property
    def total_weight(self) -> float:
        if not self.weighted:
            return float(self.n_rows)
        return self._sum_over_weights("sample_weight", _sum_weights)

    def map_chunks(self, function: Callable[[Any], Any]) -> list[Any]:
        """`function` of each chunk of X as the user gave it, wherever that chunk is."""
        return self._session.apply([(function, chunk) for chunk in self._grids["X"].chunks.flat])

    def learn_columns(self, columns: inference.Summaries) -> None:
        """Decide how to read these columns, for which the schema has no rule yet."""
        if self._raw:
            self.schema = inference.with_columns(self.schema, columns, self.map_chunks)
        else:
            inference.check_numeric(self.schema, columns)
        for at, column in columns.items():
            if column.contents and at not in self.schema.categories:
                self.infinite |= column.infinite
                if column.needs_float64:
                    self.dtype = np.dtype(np.float64)

    def fingerprint(self) -> str:
        """A hash of all the values and of how they are chunked."""
        with Shards(self.row_blocks()) as shards:
            digests = shards.map(_hash_block)
        X = self._grids["X"]
        labels = [self.classes, *self.schema.categories.values()]
        structure = X.heights, X.widths, self.schema.names, [np.asarray(a).tolist() for a in labels]
        return hashlib.sha256(repr((digests, structure)).encode()).hexdigest()

    def _sum_over_weights(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Sum `function` over blocks that hold the weights and the input `name`, but not X."""
        spans = self._grids[name].spans(0, None, BLOCK_BYTES)
        with Shards(self._rows(spans, (name, "sample_weight"))) as shards:
            return shards.map_reduce(function, *args)

    def _rows(self, spans: list[range], names: tuple[str, ...]) -> Blocks:
        inputs = ("X", "y", "sample_weight", *self._extra)
        grids = [self._grids.get(name) if name in names else None for name in inputs]
        return self._blocks(
            build_rows, spans, lambda span: [g.pieces(rows=span) if g else [] for g in grids]
        )

    def _blocks(
        self, build: Callable[..., Any], spans: list[range], cover: Callable[[range], list[Any]]
    ) -> Blocks:
        form = BlockFormat(
            self.dtype,
            self.sparse,
            self.schema,
            self.infinite,
            self.classes,
            not self.target_shape,
            self.extra_shapes,
        )
        is_table, by_columns = hasattr(self._given["X"], "columns"), build is build_columns
        recipes = []
        for span in spans:
            grids = cover(span)
            shapes = tuple(tuple(map(len, bands)) for bands in grids)
            pieces = list(chain.from_iterable(chain.from_iterable(grids)))
            # Columns are cut out of chunks of rows and sent, and sparse ones are then transposed.
            joined = shapes[0] != (1,)
            copies = (is_table or joined) + by_columns * (joined + self.sparse)
            resident = sum(piece.nbytes for piece in pieces[sum(shapes[0]) :])  # all but X
            builder = partial(build, form, shapes, span.start)
            recipes.append(Recipe(builder, pieces, span, copies, resident))
        return Blocks(self._session, recipes)

    def _load(self) -> None:
        from daskml_cocoa.runtime.cluster.session import name_chunks

        from .lazy.evaluation import evaluate

        labelled = self._task == "classification"
        describers: dict[str, Callable[[Data], object]] = {
            **dict.fromkeys(self._extra, describe_offsets),
            "X": partial(describe.describe_features, like=self._known),
            "y": describe.describe_labels if labelled else describe.describe_numbers,
            QUERY_IDS: describe.describe_identifiers,
            GROUPS: describe.describe_groups,
        }
        evaluated = evaluate(
            self._session, [*self._given.values()], spill=True, names=[*self._given]
        )
        chunks = dict(zip(self._given, evaluated, strict=True))
        for name in chunks:
            name_chunks(name, chunks[name])
        jobs = [
            (describers.get(name, describe.describe_numbers), chunk)
            for name in chunks
            for chunk in chunks[name].flat
        ]
        answers = iter(self._session.apply(jobs))
        found = {name: [next(answers) for _ in chunks[name].flat] for name in chunks}
        for name in chunks:
            self._grids[name] = Grid.measure(chunks[name], found[name])

        self._read_features(found.pop("X"))
        if QUERY_IDS in found:
            self._read_queries(found[QUERY_IDS])
        if (
            len({is_text(c.labels) for c in found.get(GROUPS, ()) if c.shape[0] and not c.fault})
            > 1
        ):
            raise ValueError("groups has numbers in some chunks and text in others. Use one type.")
        implied = {name: np.full(self.n_rows, value) for name, value in self._constants.items()}
        if (weight := self._query_weights(found.get("sample_weight"))) is not None:
            implied["sample_weight"] = weight
        for name, values in implied.items():
            (grid,) = evaluate(self._session, [values])
            found[name] = [describe.describe_numbers(values)]
            self._grids[name] = Grid.measure(grid, found[name])
        for name, described in found.items():
            checks.check_values(described, name, self.n_rows, sum(self._grids[name].heights))
        if "sample_weight" in found:
            checks.check_weights(found["sample_weight"])
        self.weighted = "sample_weight" in self._grids
        widths = {name: sum(self._grids[name].widths) for name in self._extra}
        self.extra_shapes = {name: (n,) if n != 1 else () for name, n in widths.items()}
        if "y" in found:
            self._read_target(found["y"])

    def _read_queries(self, chunks: list[describe.ValueSummary]) -> None:
        grid = self._grids[QUERY_IDS]
        checks.check_values(chunks, QUERY_IDS, self.n_rows, sum(grid.heights))
        if (width := sum(grid.widths)) != 1:
            raise ValueError(f"qid must have one column, but has {width}.")
        self.query_starts = queries.find_starts(chunks)

    def _query_weights(self, chunks: list[describe.ValueSummary] | None) -> Array | None:
        """Each row's weight, if one was given for each query."""
        given, starts = self._given.get("sample_weight"), self.query_starts
        if not chunks or starts is None or dask.is_dask_collection(given) or chunks[0].fault:
            return None
        if chunks[0].shape != (len(starts) - 1,):
            return None
        return queries.weights_of_rows(np.asarray(given, float), starts)

    def _read_features(self, chunks: list[describe.FeatureSummary]) -> None:
        X = self._grids["X"]
        self.n_rows, self.n_features = sum(X.heights), sum(X.widths)
        checks.check_not_empty(self.n_rows, self.n_features)
        checks.check_not_too_wide(self.n_features)
        offsets = list(accumulate(X.widths[:-1], initial=0)) * len(X.heights)
        placed = [(at, chunk) for at, chunk in zip(offsets, chunks, strict=True) if chunk.shape[0]]
        chunks = [chunk for _, chunk in placed]
        checks.check_same_columns(chunks, self._given["X"])
        self.nnz = sum(chunk.stored for chunk in chunks)
        given = self._given["X"]
        if self._known is not None:
            checks.check_columns(given, self.n_features, self._known)
        self.schema = self._known or Schema(
            self.n_features, checks.column_names(given), {}, checks.column_headers(given)
        )
        form = BlockFormat.of(chunks, self.schema)
        self.dtype, self.sparse, self.infinite = form.dtype, form.sparse, form.infinite
        if self._known is None and not any(chunk.refusal for chunk in chunks):
            self.learn_columns(inference.merge_columns(chunks))
        checks.check_features(placed, self.schema, self._raw)
        single = frozenset[int]().union(*(chunk.single for chunk in chunks))
        self.widened = tuple(sorted(single)) if self.dtype == np.float64 else ()

    def _read_target(self, chunks: list[describe.ValueSummary]) -> None:
        width = sum(self._grids["y"].widths)
        if self._given["y"].ndim == 2:
            if self._task == "multioutput":
                self.target_shape = (width,)
            else:
                checks.check_one_target((self.n_rows, width))
        if self._task != "classification":
            self.target_range = min(c.lowest for c in chunks), max(c.highest for c in chunks)
            return
        seen: list[Any] = [(c.labels, c.counts) for c in chunks if c.shape[0]]
        classes = checks.merge_levels([labels for labels, _ in seen], "y")
        known = self._like.classes if isinstance(self._like, Dataset) else None
        checks.check_classes(classes, known)
        self.classes = classes if known is None else known
        self._class_counts = np.zeros(len(self.classes), np.int64)
        for labels, counts in seen:
            self._class_counts[np.searchsorted(self.classes, labels)] += counts
        if self._like is None:
            checks.check_two_classes(self.classes, self.class_totals)


def _sum_weights(shard: Shard) -> float:
    return float(shard.block.weight.sum())


def _weigh_classes(shard: Shard, n_classes: int) -> Array:
    return np.bincount(shard.block.y, shard.block.weight, n_classes)


def _hash_block(shard: Shard) -> str:
    X = shard.block.X
    digest = hashlib.sha256()
    arrays = (X.data, X.indices, X.indptr) if sp.issparse(X) else (X,)
    for array in (*arrays, shard.block.y, shard.block.weight):
        digest.update(b"none" if array is None else array)
    for name, values in shard.block.extra.items():
        digest.update(name.encode())
        digest.update(repr(values.tolist()).encode() if name == QUERY_IDS else values)
    return digest.hexdigest()
