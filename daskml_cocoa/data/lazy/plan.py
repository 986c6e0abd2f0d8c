"""Graphs for several inputs, which share every task that the inputs share."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key

from daskml_cocoa._typing import Data, Frame, Lazy
from daskml_cocoa.data._dask import shuffles

from .column import plain, source_of
from .source import Source


@dataclass(frozen=True)
class Input:
    """One argument of a call. If it is in memory, it has only a name and its data."""

    name: str
    data: Any  # lazy if there is a graph, and else anything with rows
    graph: HighLevelGraph | None = None
    bands: list[list[Key]] = field(default_factory=list)  # its chunks, row by row
    frame: Frame | None = None  # the lazy frame whose rows it has, if any
    labelled: list[Key] = field(default_factory=list)  # that frame's partitions
    shuffles: dict[str, list[Key]] = field(default_factory=dict)

    @cached_property
    def delayed(self) -> list[list[Delayed]]:
        assert self.graph is not None
        name = f"chunks-{uuid.uuid4().hex}"
        needs = {**self.graph.dependencies, name: set(self.graph.layers)}
        graph = HighLevelGraph({**shuffles.repeatable(self.graph).layers, name: {}}, needs)
        return [[Delayed(key, graph, layer=name) for key in band] for band in self.bands]


def plan(names: Sequence[str], inputs: Sequence[Data]) -> list[Input]:
    """No input is optimised alone, which would run the tasks that they share once for each."""
    sources = list(map(source_of, inputs))
    frames = {name: f for each in sources if each for name, f in each.frames.items()}
    arrays = [d for d, s in zip(inputs, sources, strict=True) if isinstance(d, da.Array) and not s]
    if frames:
        frames = dict(zip(frames, _optimised(list(frames.values()), arrays), strict=True))
    return [
        _from_source(name, data, source, source.with_frames(frames)) if source else _of(name, data)
        for name, data, source in zip(names, inputs, sources, strict=True)
    ]


def _optimised(frames: list[Frame], arrays: list[da.Array]) -> list[Frame]:
    from daskml_cocoa.data._dask import lineage

    if not arrays:
        return lineage.pruned(frames)
    # An array's graph is fixed. It may share tasks with the frames as they are, unless Dask
    # optimised it on its way out of a frame. Their shuffles then agree only if it does so again.
    if theirs := {name for array in arrays for name in shuffles.outputs(array.dask)}:
        ours = shuffles.outputs(shuffles.unoptimised(frames[0])[0].dask)
        if ours and not theirs <= ours.keys():
            return [frame.optimize() for frame in frames]
    return frames


def _from_source(name: str, data: Lazy, given: Source, source: Source) -> Input:
    graph, keys, labelled = source.graph(f"transform-{uuid.uuid4().hex}", data.ndim)
    found = shuffles.outputs(graph, source.frame)
    return Input(name, data, graph, [[key] for key in keys], given.frame, labelled, found)


def _of(name: str, data: Any) -> Input:
    if not dask.is_dask_collection(data):
        return Input(name, data)
    chunks = np.reshape(shuffles.unoptimised(plain(data)), (data.numblocks[0], -1))
    graph, bands = chunks[0, 0].dask, [[chunk.key for chunk in band] for band in chunks]
    return Input(name, data, graph, bands, shuffles=shuffles.outputs(graph))
