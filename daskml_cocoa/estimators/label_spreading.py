"""Semi-supervised classification on a graph of the rows."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from numbers import Integral, Real
from typing import ClassVar, Self

import dask
import numpy as np
import scipy.sparse as sp
import sklearn.metrics  # noqa: F401  (a package before its modules: see `_lazy`)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Matrix, Predicted, Shaped
from daskml_cocoa.data import Dataset
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.checks import as_features, check_collection
from daskml_cocoa.data.indexing.indexable import indexable
from daskml_cocoa.graph.adjacency import opened
from daskml_cocoa.graph.algorithms.induction import (
    Vote,
    digests,
    in_memory,
    likeliest,
    vote_on_workers,
)
from daskml_cocoa.graph.algorithms.neighbours import BLOCK_BYTES, knn_graph
from daskml_cocoa.graph.algorithms.spreading import Spreading, fill_closed_groups, is_advancing
from daskml_cocoa.graph.engine import Result, run
from daskml_cocoa.graph.program import Totals
from daskml_cocoa.runtime import Shard, Shards
from daskml_cocoa.runtime.storage.disk import Folder

from .base import COMMON_CONSTRAINTS, Classifier
from .progress import Reporter, reporting

MAX_RBF_ROWS = 10_000
MAX_SCORES = 500_000_000  # rows times classes
_MAX_ITER, _TOL = 1000, 1e-3


class LabelSpreading(Classifier):
    """Spreads a few labels along a graph of the rows, as scikit-learn's `LabelSpreading` does.

    Parameters
    ----------
    kernel : {"knn", "precomputed", "rbf"} or callable, default="knn"
        "knn" links each row to its nearest, found block by block on the workers. With
        "precomputed", `fit` takes a square matrix of affinities, and `predict` the affinities of
        new rows to the training rows. "rbf" (up to 10,000 rows) and a callable
        `(X, Y) -> affinities` see all the rows at once, on one worker.
    gamma : float, default=20
        The width of "rbf": `exp(-gamma * distance**2)`.
    n_neighbors : int, default=7
        For "knn". A row counts as one of its own.
    alpha : float in (0, 1), default=0.2
        How much of its distribution a row takes from its neighbours, and not from its own label.
    max_iter : int, default=1000
        Reaching the default raises a `RuntimeError`, and reaching a limit of your own gives a
        `ConvergenceWarning`.
    tol : float, default=1e-3
        Stop once a round changes the distributions by less than this, in all, and takes a label to
        no new row.
    n_jobs : int, optional
        Threads for the neighbour search when there is no client. All cores by default.
    external_memory : path or list of paths, optional
        Folders on each worker from which to stream the graph's edges.
    verbose : bool, default=False
        Show a progress bar.
    checkpoint_dir : path, optional
        Where to save progress, so that the same fit resumes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transduction_ : ndarray of shape (n_samples,)
        The class given to each training row. One with no path to a label keeps its -1.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
        A row with no path to a label is all zero.
    X_ : matrix or Dask collection
        The training rows, where they were: `predict` needs them. None for "precomputed".
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    Examples
    --------
    >>> from daskml_cocoa import LabelSpreading
    >>> X = [[0.0], [0.1], [0.3], [5.0], [5.1], [5.3]]
    >>> model = LabelSpreading(n_neighbors=3).fit(X, [0, -1, -1, -1, -1, 1])
    >>> model.transduction_
    array([0, 0, 0, 1, 1, 1])
    >>> model.predict([[4.0]])
    array([1])
    """

    _reads_few_rows_quickly = False
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "kernel": [StrOptions({"knn", "precomputed", "rbf"}), callable],
        "gamma": [Interval(Real, 0, None, closed="left")],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "alpha": [Interval(Real, 0, 1, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "n_jobs": [Integral, None],
        "external_memory": [str, os.PathLike, list, tuple, None],
        "verbose": COMMON_CONSTRAINTS["verbose"],
        "checkpoint_dir": COMMON_CONSTRAINTS["checkpoint_dir"],
    }
    kernel: str | Callable[[Matrix, Matrix], Matrix]
    gamma: float
    n_neighbors: int
    alpha: float
    max_iter: int
    tol: float
    external_memory: Folder | Sequence[Folder] | None
    _digests: list[bytes] | None = None  # of a lazy `X_`, as `fit` read it
    _unlabelled: np.ndarray | None = None  # the -1 of y in its own type, if y had any

    def __init__(
        self,
        kernel: str | Callable[[Matrix, Matrix], Matrix] = "knn",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        alpha: float = 0.2,
        max_iter: int = _MAX_ITER,
        tol: float = _TOL,
        n_jobs: int | None = None,
        external_memory: Folder | Sequence[Folder] | None = None,
        verbose: bool = False,
        checkpoint_dir: Folder | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Data, y: Data) -> Self:
        """Label every row of X. In y, -1 marks a row without a label ("-1" among strings)."""
        if self.kernel != "precomputed" and _is_shuffled(X):
            X, y = indexable(X, y)  # `predict` needs the rows again, in this order
        with (
            self._fitting(X, y, None, "classification") as data,
            reporting(self, self.max_iter, X, y) as on_round,
        ):
            labels = self._read_labels(data)
            self._keep_rows(X, data)
            with self._graph(data) as (graph, neighbours):
                result = self._spread(graph, labels, on_round)
            for name, value in self._fitted(
                result, neighbours if result.converged else None
            ).items():
                setattr(self, name, value)
            if not result.converged and result.n_supersteps > self.max_iter:
                self._report_limit(result.totals)
        return self

    def predict(self, X: Data) -> Predicted:
        """The likeliest class of each row, or -1 if no label reaches it. Lazy for Dask input."""
        check_is_fitted(self)
        return self._vote(X, self._labels())

    def predict_proba(self, X: Data) -> Predicted:
        """Class probabilities, of shape (n_samples, n_classes). Equal where no label reaches."""
        check_is_fitted(self)
        return self._vote(X, None)

    def _report_limit(self, totals: Totals) -> None:
        advancing, change = is_advancing(totals), totals["change"]
        state = f"a change of {change:.3g} per round, above tol={self.tol:g}"
        state = f"{totals['left']:,.0f} rows yet to get a label" if advancing else state
        message = f"max_iter={self.max_iter} was reached with {state}. Raise max_iter."
        if self.max_iter == _MAX_ITER and (advancing or change >= _TOL):
            raise RuntimeError(message)
        warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _read_labels(self, data: Dataset) -> Array:
        """Set `classes_`, and return each row's position in it, or -1."""
        known = np.array([label not in (-1, "-1") for label in self.classes_.tolist()])
        self.classes_, self._unlabelled = self.classes_[known], self.classes_[~known][:1]
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has only one class, {self.classes_.tolist()}, beside the -1 that marks rows "
                "without a label. Label rows of at least 2 classes, and call none of them -1."
            )
        if (size := data.n_rows * len(self.classes_)) > MAX_SCORES:
            raise ValueError(
                f"{data.n_rows:,} rows and {len(self.classes_):,} classes need {8e-9 * size:.0f} "
                f"GB for label_distributions_, and the limit is {8e-9 * MAX_SCORES:.0f} GB. Merge "
                "classes, or fit on fewer rows and predict the rest."
            )
        return np.where(known, np.cumsum(known) - 1, -1).astype(np.int32)[data.targets()[0]]

    def _labels(self) -> Array:
        if self._unlabelled is None:
            return self.classes_
        return np.append(self.classes_, self._unlabelled)

    def _keep_rows(self, X: Shaped, data: Dataset) -> None:
        self.X_ = self._digests = None
        if self.kernel != "precomputed" and dask.is_dask_collection(X):
            self.X_, self._digests = X.copy(), digests(data)  # `X["p"] = ...` changes the original
        elif self.kernel != "precomputed":
            self.X_ = in_memory(X, data.schema)
        self._n_blocks = (
            min(max(1, -(-data.nbytes // BLOCK_BYTES)), data.n_rows) if self.kernel == "knn" else 1
        )

    @contextmanager
    def _graph(self, data: Dataset) -> Iterator[tuple[Dataset, Matrix | None]]:
        """The graph of the rows, and for "knn" its matrix."""
        n = data.n_rows
        if self.kernel == "precomputed":
            if n != data.n_features:
                raise ValueError(
                    'With kernel="precomputed", X must be a square matrix of affinities, but it '
                    f"has shape {(n, data.n_features)}."
                )
            yield data, None
        elif self.kernel == "knn":
            if self.n_neighbors > n:
                raise ValueError(
                    f"n_neighbors={self.n_neighbors} is more than the {n} samples. Lower it."
                )
            checkpoint = self._checkpoint(data, 0)
            neighbours = knn_graph(data, self.n_neighbors, self._threads(), checkpoint)
            with opened(neighbours) as graph:
                yield graph, neighbours
            if checkpoint:
                checkpoint.finish()
        else:
            kernel = self._kernel_function()
            assert kernel is not None
            if self.kernel == "rbf" and n > MAX_RBF_ROWS:
                raise ValueError(
                    f'kernel="rbf" links all pairs of rows, which for {n:,} rows takes '
                    f'{12e-9 * n * n:.1f} GB. It is limited to {MAX_RBF_ROWS:,}: use kernel="knn".'
                )
            with Shards(data.row_blocks(1)) as shards:
                (affinity,) = shards.map(_affinity, kernel)
            if affinity.shape != (n, n):
                raise ValueError(
                    f"kernel(X, X) must have shape {(n, n)}, but has shape {affinity.shape}."
                )
            with opened(affinity) as graph:
                yield graph, None

    def _spread(self, graph: Dataset, labels: Array, on_round: Reporter) -> Result:
        supersteps, observer = count(), on_round.observer(self._fitted)

        def report(figures: dict[str, float], so_far: Callable[[], Result]) -> bool:
            if next(supersteps) == 0:  # which only sends the given labels, and is not a round
                return False
            return bool(observer.on_round({"change": figures["change"]}, so_far))

        return run(
            Spreading(len(self.classes_), self.alpha, self.tol),
            graph,
            {"_label": labels},
            max_supersteps=self.max_iter + 1,
            external_memory=self.external_memory,
            checkpoint_dir=self.checkpoint_dir,
            callback=observer._replace(on_round=report),
        )

    def _kernel_function(self) -> Callable[[Matrix, Matrix], Matrix] | None:
        if self.kernel == "rbf":
            return partial(rbf_kernel, gamma=self.gamma)
        return None if isinstance(self.kernel, str) else self.kernel

    def _fitted(self, result: Result, neighbours: Matrix | None = None) -> dict[str, object]:
        scores = result.data["scores"]
        totals = scores.sum(axis=1, keepdims=True)
        scores /= np.where(totals > 0, totals, 1)
        if neighbours is not None:
            fill_closed_groups(scores, neighbours)
        return {
            "label_distributions_": scores,
            "transduction_": likeliest(scores, self._labels()),
            "n_iter_": result.n_supersteps - 1,
        }

    def _vote(self, X: Data, classes: Array | None) -> Predicted:
        vote = Vote(self.label_distributions_, self.n_neighbors, self._kernel_function(), classes)
        if self.X_ is None:
            return self._map_rows(vote.by_affinity, X)
        if not dask.is_dask_collection(self.X_):
            return self._map_rows(partial(vote.among, self.X_), X)
        X = as_features(X)
        self._check_columns(X, reset=False)
        return vote_on_workers(vote, self.X_, self._digests, self._n_blocks, X, self._schema)

    def _saved_attributes(self) -> dict[str, object]:
        saved = {**super()._saved_attributes(), "_digests": None}
        if dask.is_dask_collection(self.X_):
            saved["X_"] = in_memory(self.X_, self._schema, self._digests)
        return saved

    def _check_loaded(self) -> None:
        super()._check_loaded()
        n_rows = self.n_features_in_ if self.X_ is None else self.X_.shape[0]
        if self.label_distributions_.shape != (n_rows, len(self.classes_)):
            raise ValueError("label_distributions_ does not match the rows and the classes")
        if self.X_ is not None and self.X_.shape[1:] != (self.n_features_in_,):
            raise ValueError("X_ does not match n_features_in_")
        if self._unlabelled is not None and self._unlabelled.tolist() not in ([], [-1], ["-1"]):
            raise ValueError("the mark of unlabelled rows is not -1")
        if self._unlabelled is not None and self._unlabelled.dtype != self.classes_.dtype:
            raise ValueError("the mark of unlabelled rows does not match classes_")
        if self.transduction_.shape != (n_rows,):
            raise ValueError("transduction_ does not match the rows")
        if (self.X_ is None) != (self.kernel == "precomputed"):
            raise ValueError("X_ does not match the kernel")
        k = self.n_neighbors
        if self.kernel == "knn" and (isinstance(k, bool) or not 1 <= k <= n_rows):
            raise ValueError("n_neighbors does not match the rows")
        if not 1 <= self._n_blocks <= n_rows:
            raise ValueError("_n_blocks does not match the rows")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.kernel == "precomputed"
        return tags


def _is_shuffled(X: Data) -> bool:
    check_collection(X, "X")
    return dask.is_dask_collection(X) and shuffles.pending(X)


def _affinity(shard: Shard, kernel: Callable[[Matrix, Matrix], Matrix]) -> Matrix:
    return sp.csr_array(kernel(shard.block.X, shard.block.X))
