"""The amounts of data, in stored entries, at which the best way to work changes."""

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


SIZES = Sizes()
