"""What one partition sends another: values for some entries of a list that both know."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array


class Packet(NamedTuple):
    """`which` is a bit mask (uint8) or a list of positions (uint32), whichever is shorter."""

    which: Array
    values: Array

    @property
    def nbytes(self) -> int:
        return self.which.nbytes + self.values.nbytes

    def pick(self, entries: Array) -> Array:
        """Return those of the list's entries that `values` are for."""
        if len(self.values) == len(entries):
            return entries
        if self.which.dtype == np.uint8:
            return entries.compress(np.unpackbits(self.which, count=len(entries)).view(bool))
        return entries[self.which]


def pack(present: Array, values: Array) -> Packet:
    """Return the packet that holds `values` for the true entries of `present`."""
    if 32 * len(values) > len(present):
        return Packet(np.packbits(present), values)
    return Packet(np.flatnonzero(present).astype(np.uint32), values)


def flush(mail: Array, identity: float) -> Packet:
    """Move the messages in `mail` into a packet."""
    present = has_mail(mail, identity)
    values = np.empty((np.count_nonzero(present), mail.shape[1]))
    _move(mail, present, identity, values)
    return pack(present, values)


def has_mail(mail: Array, identity: float) -> Array:
    """Return which rows of `mail` hold a message."""
    differs = mail != identity
    return differs.reshape(-1) if differs.size == len(mail) else differs.any(axis=1)


@kernel
def _move(mail: Array, present: Array, identity: float, values: Array) -> None:
    for j in range(mail.shape[1]):
        slot = count = 0
        while count < len(values):
            values[count, j] = mail[slot, j]
            mail[slot, j] = identity
            count += present[slot]
            slot += 1
