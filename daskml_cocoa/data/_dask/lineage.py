"""Where the rows of a lazy frame come from, as its plan shows."""

import uuid
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._cumulative import CumulativeAggregations
from dask.dataframe.dask_expr._expr import (
    Blockwise,
    Elemwise,
    Expr,
    Index,
    Projection,
    ResetIndex,
    are_co_aligned,
)
from dask.dataframe.dask_expr._merge import Merge
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._shuffle import SortValues
from dask.dataframe.dask_expr.io.io import IO, BlockwiseIO, FromGraph, FromPandas

Frame: TypeAlias = dd.DataFrame | dd.Series


def same_partitions(*frames: Frame) -> bool:
    """Whether frames come, partition by partition, from the same source or shuffle."""
    one_origin = len({origin(frame)._name for frame in frames}) == 1  # which hashes no reader
    return one_origin or bool(are_co_aligned(*(frame.expr for frame in frames)))


def same_rows(*frames: Frame) -> bool:
    """Whether they come from one frame by steps that neither drop a row nor move it."""
    return len({[*_descent(frame.expr, Elemwise)][-1]._name for frame in frames}) == 1


def origin(frame: Frame) -> Expr:
    """The last step that moved rows between partitions, or else the one that read them."""
    return [*_descent(frame.expr, Blockwise)][-1]


def renumbering(frame: Frame) -> Expr | None:
    """The last step that numbered the rows afresh, since they were read or shuffled."""
    steps = _descent(frame.expr, Blockwise)
    return next((step for step in steps if isinstance(step, Merge | ResetIndex)), None)


def sorted_table(frame: Frame) -> pd.DataFrame | None:
    """The table in memory that the rows come from, if `from_pandas` had to sort it by its index."""
    step = [*_descent(frame.expr, (Blockwise, Repartition))][-1]
    if not isinstance(step, FromPandas) or step.frame is step.operand("frame"):
        return None
    return pd.DataFrame(step.frame._data)


def has_one_order(frame: Frame) -> bool:
    """Whether the frame is sorted by keys without ties. This computes the keys."""
    step = origin(frame)
    while isinstance(step, Repartition):
        step = origin(new_collection(step.frame))
    if _contains(step, CumulativeAggregations):  # the keys may be row numbers
        return False
    if isinstance(step, SortValues):
        keys = new_collection(step)[step.by]
    elif step.known_divisions:
        keys = new_collection(step).index
    else:
        return False
    return not keys.map_partitions(_has_ties, meta=(None, bool)).compute().any()


def labels_follow_rows(frame: Frame) -> bool:
    """Whether a row keeps its label in any order. A merge numbers the rows as they come."""
    renumbered = frame.index.name is None and _contains(frame.expr, Merge, ResetIndex)
    return not (renumbered or _contains(frame.expr, CumulativeAggregations))


def steps_behind_scalars(frame: Frame) -> set[str]:
    """The names of steps that reach the frame only as one number, such as a count of levels."""
    plan = frame.expr.lower_completely()
    by_row, waiting = set(), [plan]
    while waiting:
        if (step := waiting.pop()).ndim and step._name not in by_row:
            by_row.add(step._name)
            waiting += step.dependencies()
    return {step._name for step in plan.walk()} - by_row


def pruned(frames: Sequence[Frame]) -> list[Frame]:
    """The frames, reading only the columns and rows of their files that any of them needs.

    Dask's optimiser would give each frame its own copy of the steps that they share, and copies
    can order rows differently. So the last step that they share is optimised alone, as one frame.
    """
    descents = [{each._name: each for each in _descent(frame.expr, Blockwise)} for frame in frames]
    shared = next((s for name, s in descents[0].items() if all(name in d for d in descents)), None)
    if shared is None or not any(map(_reads_chosen_columns, shared.walk())):
        return list(frames)
    gap = FromGraph({}, shared._meta, (None,) * 3, [], "gap", _determ_token=uuid.uuid4().hex)
    above = _Together(*(frame.expr for frame in frames)).substitute(shared, gap).simplify()
    if any(isinstance(step, IO) and step._name != gap._name for step in above.walk()):
        return list(frames)  # a filter may drop whole files, which that other reader would keep
    readers = [s for s in above.walk() if any(d._name == gap._name for d in s.dependencies())]
    if shared.ndim == 2 and all(isinstance(step, Projection | Index) for step in readers):
        used = {name for step in readers if isinstance(step, Projection) for name in step.columns}
        shared = shared[[name for name in shared.columns if name in used]]
    return [new_collection(step) for step in above.substitute(gap, shared.simplify()).operands]


class _Together(Expr):
    """The one reader of several frames."""

    @property
    def _projection_columns(self) -> list[object]:
        return [name for step in self.operands for name in step.columns]


def _descent(step: Expr, through: type[Expr] | tuple[type[Expr], ...]) -> Iterator[Expr]:
    """This step, and those that its rows came from, for as long as they are of one kind."""
    yield step
    while isinstance(step, through) and (inputs := [s for s in step.dependencies() if s.ndim]):
        # Counting a sorted frame's partitions would compute its divisions.
        yield (step := max(inputs, key=lambda s: s.npartitions) if inputs[1:] else inputs[0])


def _contains(plan: Expr, *kinds: type[Expr]) -> bool:
    return any(isinstance(step, kinds) for step in plan.walk())


def _reads_chosen_columns(step: Expr) -> bool:
    return (
        isinstance(step, BlockwiseIO) and step._absorb_projections and type(step) is not FromPandas
    )


def _has_ties(keys: pd.Index | pd.DataFrame) -> bool:
    return bool(keys.duplicated().any())
