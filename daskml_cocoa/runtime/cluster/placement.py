"""Which worker holds which block.

A worker can combine its blocks' results before sending only if they form a whole subtree of the
fixed sum. So when the vectors of a whole fit would outweigh the data, CoCoA has the data moved
once, to give each worker consecutive blocks.
"""

from collections import Counter
from collections.abc import Mapping, Sequence


def place(
    sizes: Sequence[int], held: Sequence[Mapping[str, int]], workers: Mapping[str, int]
) -> list[str]:
    """Give each block a worker: where its bytes are, as far as a fair share by threads allows.

    `held[k]` is how many of block k's bytes each worker has already. The rest are dealt out in
    runs, because neighbours combine before anything is sent.
    """
    sizes = [max(size, 1) for size in sizes]
    per_thread = sum(sizes) / sum(workers.values())
    room = {address: per_thread * threads for address, threads in workers.items()}
    owners: dict[int, str] = {}

    def has_room(address: str, size: int) -> bool:
        # An empty worker takes any block, so that a single block stays where it is.
        return room[address] >= size / 2 or room[address] == per_thread * workers[address]

    for index, size in enumerate(sizes):
        for address in sorted(held[index], key=held[index].__getitem__, reverse=True):
            if address in room and has_room(address, size):
                owners[index] = address
                room[address] -= size
                break
    current = None
    for index, size in enumerate(sizes):
        if index not in owners:
            if current is None or not has_room(current, size):
                current = max(room, key=room.__getitem__)
            owners[index] = current
            room[current] -= size
    return [owners[index] for index in range(len(sizes))]


def place_in_runs(
    sizes: Sequence[int], held: Sequence[Mapping[str, int]], workers: Mapping[str, int]
) -> list[str]:
    """Give each worker consecutive blocks. Among equal workers, a run goes where its bytes are."""
    dealt = place(sizes, [{}] * len(sizes), workers)
    bytes_by_run: dict[str, Counter[str]] = {run: Counter() for run in dealt}
    for run, own in zip(dealt, held, strict=True):
        bytes_by_run[run].update(own)
    free, homes = dict(workers), {}
    for run, own in bytes_by_run.items():
        homes[run] = max((at for at in free if free[at] == workers[run]), key=own.__getitem__)
        del free[homes[run]]
    return [homes[run] for run in dealt]


def split_evenly(indices: Sequence[int], parts: int) -> list[tuple[int, ...]]:
    """At most `parts` consecutive runs, of nearly equal length."""
    parts = min(parts, len(indices))
    bounds = [len(indices) * part // parts for part in range(parts + 1)]
    return [tuple(indices[bounds[part] : bounds[part + 1]]) for part in range(parts)]
