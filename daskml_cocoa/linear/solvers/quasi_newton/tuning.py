"""The numbers that steer the quasi-Newton method. They change its speed, and never its answer."""

from dataclasses import dataclass

from daskml_cocoa.linear.numerics.line_search import Search


@dataclass(frozen=True)
class _Tuning:
    #: The columns that the preconditioner treats exactly. They factorise in about a millisecond.
    head: int = 256
    #: A dense matrix with no more columns is all head, since BLAS makes its products cheaply.
    all_head: int = 1024
    #: But not if all the classes' products exceed this. It is 64 MB, for each block and in several
    #: copies on the leader.
    all_head_entries: int = 1 << 23
    #: The most that are kept of the Hessians of wide data: 16 MB, which each block must send.
    hessian_entries: int = 1 << 21
    #: The fewest sampled rows for each column of the head, so that its Hessian has full rank.
    rows_per_column: int = 8
    #: A Hessian may cost about as much as so many passes, which is two steps.
    hessian_passes: int = 4
    #: But a sparse one, whose products are scattered and slow, saves few steps with more rows.
    most_sparse_rows: int = 1 << 18
    #: The products that BLAS makes in the time that a pass takes for one.
    blas_speed: int = 16
    #: A shorter model stays whole on block 0, since slices cost a message to every block.
    sliced: int = 1 << 15
    #: A sparse matrix pays for each shift, so only a column this many deviations out gets one.
    far: float = 100

    #: Shares of the mean curvature that are added to every row's, so that no column looks free to
    #: move. A rare column's curvature changes fast, and with no L2 term nothing else holds it back.
    added_curvature: float = 1e-3
    added_without_l2: float = 0.3
    #: A fall in the objective by a smaller share leaves the curvature about as it was.
    moved: float = 3e-3

    #: The steps in the history: ten, as is usual, or as few as four to keep within the entries.
    slots: tuple[int, int] = 4, 10
    history_entries: int = 1 << 24
    #: A model this long keeps its history as float32, since reading that is much of a step.
    single_precision: int = 1 << 16

    #: Steps in a row that may gain nothing. Each makes the sample four times as large.
    most_idle: int = 4
    #: Steps in a row on the head alone. A column of timestamps needs more, and any other step
    #: would undo them, so they go on while each gains under this share of the one before.
    head_steps: int = 4
    brisk: float = 0.5
    #: The share of the allowed gap that the other columns may take. A head step disturbs them.
    rest_share: float = 0.7
    #: Rounds from one bound to the next while the gap is far off. A bound costs half a step.
    certify_every: int = 8
    #: Less smoothing costs the history, so it must follow multipliers that moved within so many
    #: rounds, which shows that the smoothed problem is easy.
    quick: int = 6


TUNING = _Tuning()
# A trial costs an evaluation of the loss but no pass over X, and L-BFGS needs no exact minimum. A
# trial that is taken as it is saves another evaluation, as the blocks have its duals.
SEARCH = Search(near=0.4, most_probes=40, flat=0.05)
