"""Prediction for many dense rows: every split of a small tree is tried on a whole vector of them.

A row's value becomes a byte: its rank among the feature's thresholds, or 0 if it is missing.
A tree's leaves are numbered from left to right, and a row's place is the first leaf below the node
that it has reached. A *step* then moves the rows that are at one place, and whose byte is in some
range, to another place. That takes five instructions for 32 rows with AVX2, so trying every node
is quicker than finding each row's own.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from daskml_cocoa._jit import intrinsic, ir, kernel, types
from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array

from .nodes import Nodes

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.types import Type

cgutils = deferred("numba.core.cgutils")

_ROWS = 128
_CUTS = 254  # in a lane of bytes; a feature with more has several lanes
_MOST_LEAVES = 256
_STEPS_PER_LEVEL = 32  # which cost about as much as walking down one level


class Sweep(NamedTuple):
    """A forest, laid out as steps. Tree t has those from `first_step[t]` to the next tree's."""

    features: Array  # of each lane
    cuts: Array  # of each lane, followed by NaN
    first_step: Array
    lanes: Array  # of each step
    moves: Array  # of each step: the bytes that `_take_steps` describes
    first_leaf: Array
    values: Array

    @classmethod
    def of(cls, forest: Nodes, levels: list[Array], left: Array) -> Self | None:
        """None if walking would be quicker. `levels` and `left` number nodes across the forest."""
        n_leaves, place = np.ones(len(left), np.int64), np.zeros(len(left), np.int64)
        splits = [level[forest.left[level] > 0] for level in levels]
        for own in reversed(splits):
            n_leaves[own] = n_leaves[left[own]] + n_leaves[left[own] + 1]
        for own in splits:
            place[left[own]], place[left[own] + 1] = place[own], place[own] + n_leaves[left[own]]
        nodes, low, high = _ranges(forest)
        tree = forest.tree_starts.searchsorted(np.arange(len(left)), "right") - 1
        n_levels = sum(len(np.unique(tree[own])) for own in splits)
        if n_leaves.max() > _MOST_LEAVES or not 0 < len(nodes) <= _STEPS_PER_LEVEL * n_levels:
            return None

        features, cuts, lanes, (start, stop) = _lanes(forest.feature[nodes], np.array([low, high]))
        if (lanes[0] != lanes[1])[~np.isnan(high)].any():  # a run of levels in two lanes
            return None
        # Bytes wrap around, so a range that goes one past the end takes in missing values.
        start = np.where(np.isnan(low), 256, start)
        stop = np.where(np.isnan(high), 256 + forest.missing_right[nodes], stop)
        moves = np.c_[128 - start, stop - start - 128, place[nodes], place[left[nodes] + 1]]

        first_leaf = np.r_[0, n_leaves[levels[0]].cumsum()]
        values, leaves = np.empty(first_leaf[-1]), forest.left == 0
        values[(first_leaf[tree] + place)[leaves]] = forest.value[leaves]
        first_step = nodes.searchsorted(forest.tree_starts)
        steps = (lanes[0] * _ROWS).astype(np.uint32), moves.astype(np.uint8).ravel()
        return cls(features, cuts, first_step, *steps, first_leaf, values)


def _ranges(forest: Nodes) -> tuple[Array, Array, Array]:
    """Each step's node, and the values from `low` up to `high` that it sends right.

    A range that has no `high` is open, and takes the node's missing values. A set has a step for
    each run of levels, and one without a `low` for its missing values.
    """
    owners = np.arange(len(forest.left)).repeat(np.diff(forest.category_starts))
    levels = forest.categories.astype(np.float64)
    goes_on = (np.diff(owners) == 0) & (np.diff(levels) == 1)
    begins, ends = np.ones((2, len(levels)), np.bool_)
    begins[1:] = ends[:-1] = ~goes_on
    open_ended = np.flatnonzero((forest.left > 0) & (~forest.by_sets | forest.missing_right))
    nodes = np.r_[open_ended, owners[begins]]
    low = np.r_[forest.threshold[open_ended], levels[begins]]
    high = np.r_[np.full(len(open_ended), np.nan), levels[ends] + 1]
    order = nodes.argsort(kind="stable")
    return nodes[order], low[order], high[order]


def _lanes(feature: Array, bounds: Array) -> tuple[Array, Array, Array, Array]:
    """Each lane's feature and cuts, and each bound's lane and the least byte that reaches it."""
    # Complex numbers sort by their real part first. An absent bound is given a harmless cut.
    keys = np.empty(bounds.shape, np.complex128)
    keys.real, keys.imag = feature, np.where(np.isnan(bounds), np.inf, bounds)
    distinct, found = np.unique(keys, return_inverse=True)
    rank = (np.arange(len(distinct)) - distinct.real.searchsorted(distinct.real)) % _CUTS
    lane = (rank == 0).cumsum() - 1
    cuts = np.full((lane[-1] + 1, 256), np.nan)
    cuts[lane, rank] = distinct.imag
    found = found.reshape(bounds.shape)
    return distinct.real[rank == 0].astype(np.int64), cuts, lane[found], rank[found] + 2


@kernel
def run_sweep(X: Array, missing: Array, sweep: Sweep, trees: Array, margin: Array) -> None:
    """Add these trees to the margins. `missing` has each lane's number for a missing value."""
    tile, places = np.empty(len(sweep.features) * _ROWS, np.uint8), np.empty(_ROWS, np.uint8)
    values, ranks = np.empty(_ROWS), np.empty(_ROWS, np.uint32)
    for first in range(0, len(X), _ROWS):
        rows = X[first : first + _ROWS]
        for lane in range(len(sweep.features)):
            cuts, column, ranked = sweep.cuts[lane], sweep.features[lane], tile[lane * _ROWS :]
            for row in range(len(rows)):
                values[row], ranks[row] = rows[row, np.uint64(column)], 0
            half = np.uint32(128)
            while half:  # a binary search, for all the rows in step so that their loads overlap
                above = cuts[half - 1 :]
                if not np.isnan(above[0]):
                    for row in range(len(rows)):
                        ranks[row] += half * np.uint32(above[ranks[row]] <= values[row])
                half = np.uint32(half // 2)
            for row in range(len(rows)):
                is_missing = np.isnan(values[row]) | (values[row] == missing[lane])
                ranked[row] = 0 if is_missing else ranks[row] + 1
        for tree in trees:
            start, stop = sweep.first_step[tree], sweep.first_step[tree + 1]
            _take_steps(tile, sweep.lanes, sweep.moves, places, start, stop)
            out, leaves = margin[tree % len(margin), first:], sweep.values[sweep.first_leaf[tree] :]
            for row in range(len(rows)):
                out[row] += leaves[places[row]]


@intrinsic
def _take_steps(
    typing_context: object,
    tile: "Type",
    lanes: "Type",
    moves: "Type",
    places: "Type",
    start: "Type",
    stop: "Type",
) -> tuple[object, Callable[..., None]]:
    """Write the places that a tile's rows reach from 0, keeping them in registers on the way.

    A move is (shift, limit, here, there). In signed bytes, a step is
    `places[(places == here) & (tile[lane:] + shift < limit)] = there`.
    """

    def generate(
        context: "BaseContext", builder: "IRBuilder", signature: object, args: Sequence["Value"]
    ) -> None:
        vector, index = ir.VectorType(ir.IntType(8), _ROWS), ir.IntType(32)
        tile_at, lanes_at, moves_at, places_at = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip((tile, lanes, moves, places), args, strict=False)
        )

        def spread(position: "Value") -> "Value":
            byte = builder.load(builder.gep(moves_at, [position]))
            one = builder.insert_element(vector(ir.Undefined), byte, index(0))
            return builder.shuffle_vector(one, one, ir.VectorType(index, _ROWS)(None))

        state, word = cgutils.alloca_once_value(builder, vector(None)), args[4].type
        with cgutils.for_range_slice(builder, args[4], args[5], word(1)) as (step, _):
            lane = builder.zext(builder.load(builder.gep(lanes_at, [step])), word)
            address = builder.bitcast(builder.gep(tile_at, [lane]), vector.as_pointer())
            move = builder.mul(step, word(4))
            shift, limit, here, there = (spread(builder.add(move, word(k))) for k in range(4))
            shifted, now = builder.add(builder.load(address, align=1), shift), builder.load(state)
            in_range = builder.icmp_signed("<", shifted, limit)
            goes = builder.and_(in_range, builder.icmp_signed("==", now, here))
            builder.store(builder.select(goes, there, now), state)
        builder.store(builder.load(state), builder.bitcast(places_at, vector.as_pointer()), align=1)

    return types.void(tile, lanes, moves, places, types.intp, types.intp), generate
