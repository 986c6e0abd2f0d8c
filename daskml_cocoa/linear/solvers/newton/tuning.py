"""The numbers that steer Newton's method. They change its speed, and never its answer."""

from dataclasses import dataclass, replace

from daskml_cocoa.linear.numerics.line_search import Search


@dataclass(frozen=True)
class _Tuning:
    #: Unknowns in one Hessian for all the classes. With more, its products cost more than the
    #: steps that it saves, and each class gets a Hessian of its own.
    most_coupled: int = 1200
    #: A Hessian of this many products costs about as much as a round's other work.
    sample_products: float = 1e10
    #: A smooth problem with a gap, which makes up for a rough Hessian by its memory, takes only so
    #: many for each row of the data, which cost as much as a pass. It samples at least so many
    #: rows, since few levels of a category are so rare as to be missed by them.
    products_per_row: float = 500
    ample_rows: int = 1 << 14
    #: What a product of a sparse row's entries counts for. It takes as long as about 80 dense
    #: ones, and the other work that it is weighed against is several times less.
    sparse_product: float = 400
    #: The fewest sampled rows for each feature. They estimate a curvature to within about a half.
    rows_per_feature: float = 16
    #: Sparse rows are cheap to read, so a Hessian this much smaller is still worth reusing.
    sparse_reuse: float = 16
    #: The share by which a row's weight in a reused Hessian may be out of date. The curvature is
    #: then off by no more, which is within a sample's own error.
    stale: float = 0.2
    #: The steps whose gradients correct an inexact Hessian, as is usual in L-BFGS.
    memory: int = 10
    #: The share of the objective that a step gains while its curvature would mislead later ones.
    far: float = 0.01
    #: After a step with under this share of the gain before it, a sampled Hessian is good as it is.
    brisk: float = 0.1
    #: A good Hessian gives a step near 1. After one shorter than this, the sample doubles.
    short_step: float = 0.6
    #: Steps in a row that may gain nothing. Each makes the sample four times as large.
    most_idle: int = 4

    #: A step below the first length raises the damping, and one above the second lowers it.
    damped_steps: tuple[float, float] = 0.1, 0.3
    #: Damping starts here, moves by this factor, and falls until rounding would hide it.
    first_damping: float = 1e-4
    damping_factor: float = 3.0
    least_damping: float = 1e-14


TUNING = _Tuning()
# A probe is a round of messages, so the first covers every likely length. Six of them narrow the
# bracket to about a hundred-thousandth of a step, and a kink is all that can hide in that. With
# bounded curvature an overshoot costs little, and the next Hessian makes up for it.
_GRID = 1 / 64, 1 / 16, 0.25, 0.5, 0.75, 1, 1.5, 2.5, 4
SEARCH = Search(near=0.25, most_probes=6, opening=_GRID, width=7, bold=True)
# On a smooth loss a step is nearly always about whole, and each trial costs as much as a pass.
SMOOTH_SEARCH = Search(near=0.25, most_probes=8, opening=(1, 3), width=7, bold=True)
FINAL_SEARCH = replace(SMOOTH_SEARCH, opening=(1,))
# Under an exponential, a whole step is mostly right, but it can be too long by any factor.
STEEP_SEARCH = Search(near=0.25, most_probes=60, opening=(1, 3), width=3)
