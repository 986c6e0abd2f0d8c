"""The sizes at which the best way to work changes. Those of data count its stored entries."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    #: The least that is worth a block: a shorter pass costs less than a round of messages.
    block: int = 1 << 22
    #: Work that is over in a few milliseconds, and so not worth saving.
    cheap: int = 1 << 22
    #: What a method may hold in one place, and factorise in about a second.
    gathered: int = 1 << 22
    #: A temporary array, of 32 MB, which no worker will miss.
    scratch: int = 1 << 22
    #: A block is copied when it is built or moved, which needs room for a gigabyte more.
    largest_block: int = 1 << 27
    #: Whole columns are not copied, so their limit is half of what 32 bits can index.
    largest_view: int = 1 << 30
    #: The most that a working set may hold, as all of it meets on one worker.
    working_set: int = 1 << 26
    #: What a round costs for each block besides its pass: by Dask's tasks, and by the team's links.
    task: int = 1 << 19
    message: int = 1 << 16
    #: A block of rows has vectors with a number for each column, and one of columns has several as
    #: long as y. With fewer entries than these for each number, vectors cost more than the data.
    per_column: int = 4
    per_row: int = 64
    #: Enough blocks for the threads of a large machine.
    most_blocks: int = 256
    #: The rounds of a typical fit, whose vectors are weighed against moving the data once.
    rounds: int = 50

    @property
    def two_threads(self) -> int:
        """From here on a second block repays itself, if rounds do not grow with the blocks."""
        return self.block // 8


SIZES = Sizes()
