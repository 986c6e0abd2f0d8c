"""The numbers that steer CoCoA. They change its speed, and never its answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Tuning:
    #: Damping gives way unless the gap falls to `progress` of itself in `patience` rounds. That is
    #: lenient, as a damped gap does not fall steadily, and the published algorithm is far slower.
    patience: int = 60
    progress: float = 0.9
    #: Undamped, the passes needed grow with the rows' mean stiffness, which one raw column can take
    #: into the millions. Past this, damping pays with one block too, and never gives way.
    stiff: float = 20
    #: The most that one column may add to a row's stiffness, or it would set the row's whole step.
    column_stiffness: float = 0.1
    #: How much of the interference is still allowed for a round later, in case it returns.
    memory: float = 0.9
    #: A block's columns must push the mean as hard as so many constant ones, or it does no harm.
    least_push: float = 2.0
    #: What damping leaves of that push. With more, the mean swings for longer.
    push_left: float = 0.4

    #: A block with no more than this share of the columns sends less if it names them.
    few_columns: float = 0.5
    #: A large block's rows are shuffled in runs of so many entries, which memory delivers as fast
    #: as a whole pass. But it needs so many runs, or rows that are alike would come together.
    run_entries: int = 1 << 10
    fewest_runs: int = 1 << 12

    #: The most passes in a local solve. More would only refine an answer to a stale subproblem.
    passes: int = 10
    #: Entries whose dual steps take about as long as a round's messages.
    entries_per_round: int = 1 << 20
    #: Dual steps end once they gain this share of what those of the first pass did. Rows that are
    #: alike undo one another's steps, and then damping diverges unless they get further passes.
    dual_decrease: float = 0.1
    #: The share of the first pass's gain at which descent ends. A finer solve saves no rounds.
    decrease: float = 1e-2
    #: The most rounds on a shortlist of columns. Only a scan of them all renews the bound.
    rounds_per_scan: int = 5
    #: A dense block of up to so many columns, with so many rows for each, is solved exactly. Its
    #: products then cost less than the passes that they save.
    narrow: int = 512
    rows_per_column: int = 8

    #: The most that a trust region's σ′ changes in a round, since an exponential makes one long
    #: step look far too bad. At its greatest, σ′ still leaves the curvatures finite.
    most_change: float = 10.0
    most_caution: float = 1e30


TUNING = _Tuning()
