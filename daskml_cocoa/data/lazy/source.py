"""How lazy values follow, partition by partition, from the frames that they were made of."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import call
from typing import Self

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from daskml_cocoa._typing import Frame, Shaped
from daskml_cocoa.data._dask import shuffles


@dataclass(frozen=True)
class Source:
    """A small graph for one partition, which outlives whatever Dask does to the frames' plans."""

    frames: Mapping[Key, Frame]  # lazy, and with the same partitions
    constants: Mapping[Key, Delayed]  # what all partitions share, such as a model
    steps: Mapping[Key, Task]  # each after those that it reads
    result: Key

    @classmethod
    def of(cls, frame: Frame) -> Self:
        name = frame.__dask_tokenize__()
        return cls({name: frame.copy()}, {}, {}, name)  # `frame["p"] = ...` changes the original

    @classmethod
    def constant(cls, value: Delayed) -> Self:
        return cls({}, {value.key: value}, {}, value.key)

    @classmethod
    def applying(cls, function: Callable[..., object], *args: object, **options: object) -> Self:
        """`function` of these arguments, of which each source stands for its value."""
        sources = [arg for arg in (*args, *options.values()) if isinstance(arg, Source)]
        name = uuid.uuid4().hex
        step = Task(name, function, *map(_ref, args), **{k: _ref(v) for k, v in options.items()})
        return cls(
            {key: frame for each in sources for key, frame in each.frames.items()},
            {key: value for each in sources for key, value in each.constants.items()},
            {key: task for each in sources for key, task in each.steps.items()} | {name: step},
            name,
        )

    @classmethod
    def predicted(cls, model: Delayed, *band: "Source") -> Self:
        """What a Delayed function gives for a list of side-by-side chunks."""
        return cls.applying(call, cls.constant(model), cls.applying(_listed, *band))

    @property
    def frame(self) -> Frame:
        """The frame whose index labels the rows."""
        return next(iter(self.frames.values()))

    @property
    def inputs(self) -> list[Shaped]:
        return [*self.frames.values(), *self.constants.values()]

    @property
    def formula(self) -> "Formula":
        return Formula((*self.frames, *self.constants), tuple(self.steps.values()), self.result)

    def with_frames(self, frames: Mapping[Key, Frame]) -> Self:
        return replace(self, frames={name: frames[name] for name in self.frames})

    def graph(self, name: str, ndim: int) -> tuple[HighLevelGraph, list[Key], list[Key]]:
        """An unoptimised graph, its keys as those of an array, and those of `frame`."""
        columns = [shuffles.unoptimised(frame) for frame in self.frames.values()]
        keys, tasks = [], {}
        if self.steps:
            formula, shared = self.formula, list(self.constants.values())
            for number, parts in enumerate(zip(*columns, strict=True)):
                keys.append(key := (name, number, *(0,) * (ndim - 1)))
                # Bare keys would not do: Dask takes those of persisted chunks for plain tuples.
                tasks[key] = Task(key, formula, *(TaskRef(p.key) for p in (*parts, *shared)))
        needs = [*(parts[0] for parts in columns), *self.constants.values()]
        labelled = [part.key for part in columns[0]]
        return HighLevelGraph.from_collections(name, tasks, needs), keys or labelled, labelled


@dataclass(frozen=True)
class Formula:
    """A source's steps, as a function of one partition of each frame, and then the constants."""

    names: tuple[Key, ...]
    steps: Sequence[Task]
    result: Key

    def __call__(self, *inputs: object) -> Shaped:
        values = dict(zip(self.names, inputs, strict=True))
        for step in self.steps:
            values[step.key] = step(values)
        return values[self.result]

    def __dask_tokenize__(self) -> Key:
        return self.result


def _ref(arg: object) -> object:
    return TaskRef(arg.result) if isinstance(arg, Source) else arg


def _listed(*chunks: object) -> list[object]:
    return list(chunks)
