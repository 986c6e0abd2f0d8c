"""The numbers that steer STRADS and Shotgun. They change their speed, and never their answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Tuning:
    #: A block's batch reads about this many entries, which takes as long as a message.
    step_entries: int = 1 << 21
    #: It reads at least this many for each row, since that message has a number for each.
    step_columns: int = 16
    #: The limits on a round's steps: enough to outweigh its gap, and few enough to show progress.
    steps: tuple[int, int] = 10, 250
    #: A step must gain this share of its moves' predicted gains, or it counts as diverging.
    sufficient_decrease: float = 0.1
    #: A failure halves the batch or the moves. By this factor, seven successes win that back.
    recovery: float = 1.1


TUNING = _Tuning()
