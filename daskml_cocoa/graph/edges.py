"""Edges grouped by source, and the kernels that carry messages along them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._jit import kernel, prefetch, readonly
from daskml_cocoa._typing import Array

# Kernels take operations as integers, because numba cannot cache on a function argument.
SUM, MIN, MAX, PRODUCT, FIRST = range(5)
COMBINERS: dict[object, int] = {np.add: SUM, np.minimum: MIN, np.maximum: MAX}
COMPILED_GATHERS: dict[object, int] = {**COMBINERS, np.multiply: PRODUCT}
IDENTITY = {SUM: 0.0, MIN: np.inf, MAX: -np.inf}  # what each combiner makes of no messages

Gather = Callable[[Array, Array], Array]

_TILE, _LANES, _LOOK_AHEAD = 1 << 14, 8, 48  # in edges
_CACHED_SLOTS = 1 << 18


@dataclass
class Edges:
    """Source i has the edges `begin[i]:end[i]`, each ending at a slot of a mailbox.

    When all edges weigh the same, `weight` holds that one number.
    """

    begin: Array
    end: Array
    slot: Array
    weight: Array
    keeps_list: bool = False  # for when every source sends, at 8 bytes per edge
    _all_tiles: list[tuple[Array, Array]] | None = None

    def __post_init__(self) -> None:
        self.begin, self.end = readonly(self.begin, np.int32), readonly(self.end, np.int32)
        self.slot = readonly(self.slot, np.uint32)
        self.weight = readonly(self.weight, self.weight.dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return Edges, (self.begin, self.end, self.slot, self.weight)  # read-only again on arrival

    def __len__(self) -> int:
        return len(self.begin)

    def send(
        self,
        sources: Array,
        sent: Array,
        gather: Gather,
        combiner: int,
        mail: Array,
    ) -> int:
        """Combine into `mail` what the edges of `sources` make of `sent`; return their number.

        `sent` has one row per source. `mail` is 2-D, whatever the shape of a message.
        """
        if len(sources) == 0 or len(self.slot) == 0:
            return 0
        operation, weight = COMPILED_GATHERS.get(gather), self.weight
        if len(weight) == 1:
            if operation != PRODUCT or weight[0] != 1:
                sent = _call(gather, sent, np.broadcast_to(weight, len(sent)))
            operation = FIRST
        table, n_edges = as_table(sent), 0
        for edges, senders in self._tiles(readonly(sources, np.int32)):
            n_edges += len(edges)
            if operation is None:
                messages = _call(gather, sent[senders], weight[edges])
                deliver(self.slot[edges], messages, combiner, mail)
            else:
                _push(edges, senders, self.slot, weight, table, operation, combiner, mail)
        return n_edges

    def _tiles(self, sources: Array) -> Iterable[tuple[Array, Array]]:
        """List the edges of `sources` a tile at a time, each with its source's place among them.

        Most rows are short, and a loop over each would spend its time on mispredicted branches.
        """
        if len(sources) < len(self) or not self.keeps_list:
            return self._list(sources)
        if self._all_tiles is None:
            self._all_tiles = [(a.copy(), b.copy()) for a, b in self._list(sources)]
        return self._all_tiles

    def _list(self, sources: Array) -> Iterator[tuple[Array, Array]]:
        edges, senders = np.empty((2, _TILE + _LANES), np.uint32)
        cursor = np.zeros(3, np.int64)
        while count := _list_edges(self.begin, self.end, sources, cursor, edges, senders):
            yield edges[:count], senders[:count]


def _call(gather: Gather, sent: Array, weight: Array) -> Array:
    messages = gather(sent, weight.reshape(-1, *[1] * (sent.ndim - 1)))
    if np.shape(messages) != sent.shape:
        raise ValueError(
            f"gather returned shape {np.shape(messages)} for values of shape {sent.shape}. "
            "Return one message per edge."
        )
    return messages


def as_table(messages: Array) -> Array:
    """Return one or more messages in the one form that the kernels take."""
    return readonly(messages.reshape(len(messages), -1), np.float64)


def deliver(slots: Array, messages: Array, combiner: int, mail: Array) -> None:
    """Combine `messages[i]` into `mail[slots[i]]`, in order."""
    if len(slots):
        _deliver(readonly(slots, np.uint32), as_table(messages), combiner, mail)


@kernel(inline="always")
def _operate(operation: int, a: float, b: float) -> float:
    if operation == SUM:
        return a + b
    if operation == PRODUCT:
        return a * b
    return min(a, b) if operation == MIN else max(a, b)


@kernel
def _list_edges(
    begin: Array, end: Array, sources: Array, cursor: Array, edges: Array, senders: Array
) -> int:
    """Fill a tile from `cursor` on (the next source, an edge and its row's end), and move that."""
    i, at, last = cursor[0], cursor[1], cursor[2]
    count = 0
    while count < _TILE:
        if at == last:
            if i == len(sources):
                break
            source = np.uint32(sources[i])
            i, at, last = i + 1, begin[source], end[source]
        for lane in range(_LANES):  # a fixed length is one vector store, and no branch
            edges[np.uint64(count + lane)] = at + lane
        for lane in range(_LANES):
            senders[np.uint64(count + lane)] = i - 1
        listed = min(_LANES, last - at)
        count, at = count + listed, at + listed
    cursor[0], cursor[1], cursor[2] = i, at, last
    return count


@kernel
def _push(
    edges: Array,
    senders: Array,
    slot: Array,
    weight: Array,
    sent: Array,
    gather: int,
    combiner: int,
    mail: Array,
) -> None:
    """Gather and combine in one loop, which prefetches: the mailbox may far exceed the cache."""
    width, flat, values = mail.shape[1], mail.ravel(), sent.ravel()
    ahead, final = np.uint64(_LOOK_AHEAD), np.uint64(len(edges) - 1)
    if width == 1 and combiner == SUM and gather in (FIRST, PRODUCT):
        uncached = len(flat) > _CACHED_SLOTS
        for k in range(np.uint64(len(edges))):
            if uncached:
                prefetch(flat, slot[edges[min(k + ahead, final)]])
            value = values[senders[k]]
            flat[slot[edges[k]]] += value if gather == FIRST else value * weight[edges[k]]
        return
    for k in range(np.uint64(len(edges))):
        prefetch(flat, slot[edges[min(k + ahead, final)]] * width)
        edge, target = edges[k], slot[edges[k]]
        for j in range(width):
            message = sent[senders[k], j]
            if gather != FIRST:
                message = _operate(gather, message, np.float64(weight[edge]))
            mail[target, j] = _operate(combiner, mail[target, j], message)


@kernel
def _deliver(slots: Array, messages: Array, combiner: int, mail: Array) -> None:
    for j in range(mail.shape[1]):
        for i in range(len(slots)):
            mail[slots[i], j] = _operate(combiner, mail[slots[i], j], messages[i, j])
