"""Semi-supervised classification on a graph of the rows."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import dask
import numpy as np
import scipy.sparse as sp
import sklearn.metrics  # noqa: F401  (a package before its modules: see `_lazy`)
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import Dataset
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.checks import as_features
from daskml_cocoa.data.evaluation import collect
from daskml_cocoa.graph.adjacency import opened
from daskml_cocoa.graph.algorithms.induction import Vote, in_memory, vote_on_workers
from daskml_cocoa.graph.algorithms.neighbours import BLOCK_BYTES, knn_graph
from daskml_cocoa.graph.algorithms.spreading import Spreading
from daskml_cocoa.graph.engine import Result, run_on
from daskml_cocoa.runtime import Shard, Shards
from daskml_cocoa.runtime.storage.disk import Folder

from .base import COMMON_CONSTRAINTS, Classifier
from .progress import Reporter, reporting
from .scoring import accuracy_in_memory

MAX_RBF_ROWS = 10_000
MAX_SCORES = 500_000_000  # rows times classes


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
    tol : float, default=1e-3
        Stop once a round changes the distributions by less than this, in all.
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
        The class given to each training row.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
        A row that no label reaches is all zero.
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
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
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

    def __init__(
        self,
        kernel: str | Callable[[Matrix, Matrix], Matrix] = "knn",
        *,
        gamma: float = 20,
        n_neighbors: int = 7,
        alpha: float = 0.2,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        external_memory: Folder | Sequence[Folder] | None = None,
        verbose: bool = False,
        checkpoint_dir: Folder | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Data, y: Data) -> Self:
        """Label every row of X. In y, -1 marks a row without a label ("-1" among strings)."""
        with (
            self._fitting(X, y, None, "classification") as data,
            reporting(self, self.max_iter, X, y) as on_round,
        ):
            labels = self._read_labels(data)
            self._keep_rows(X, data)
            with self._graph(data) as graph:
                result = self._spread(graph, labels, on_round)
            for name, value in self._fitted(result).items():
                setattr(self, name, value)
        if not result.converged and result.n_supersteps > self.max_iter:
            warnings.warn(
                f"max_iter={self.max_iter} was reached with a change of "
                f"{result.totals['change']:.3g} per round, above tol={self.tol:g}. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Data) -> Any:
        """The likeliest class of each row: a lazy dask array for Dask input, else NumPy."""
        check_is_fitted(self)
        return self._vote(X, self.classes_)

    def predict_proba(self, X: Data) -> Any:
        """Class probabilities, of shape (n_samples, n_classes). Equal where no label reaches."""
        check_is_fitted(self)
        return self._vote(X, None)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The weighted share of rows predicted right."""
        return accuracy_in_memory(*collect(self.predict(X), y, sample_weight))

    def _read_labels(self, data: Dataset) -> Array:
        """Set `classes_`, and return each row's position in it, or -1."""
        known = np.array([label not in (-1, "-1") for label in self.classes_.tolist()])
        self.classes_ = self.classes_[known]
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

    def _keep_rows(self, X: Data, data: Dataset) -> None:
        self.X_ = None
        if self.kernel != "precomputed":
            # A shuffle on disk may not give the rows in this order again, and has run here anyway.
            stays = dask.is_dask_collection(X) and not shuffles.pending(X)
            self.X_ = X if stays else in_memory(X, data.schema)
        self._n_blocks = max(1, -(-data.nbytes // BLOCK_BYTES)) if self.kernel == "knn" else 1

    @contextmanager
    def _graph(self, data: Dataset) -> Iterator[Dataset]:
        n = data.n_rows
        if self.kernel == "precomputed":
            if n != data.n_features:
                raise ValueError(
                    'With kernel="precomputed", X must be a square matrix of affinities, but it '
                    f"has shape {(n, data.n_features)}."
                )
            yield data
        elif self.kernel == "knn":
            if self.n_neighbors > n:
                raise ValueError(
                    f"n_neighbors={self.n_neighbors} is more than the {n} samples. Lower it."
                )
            checkpoint = self._checkpoint(data, 0)
            with opened(knn_graph(data, self.n_neighbors, self._threads(), checkpoint)) as graph:
                yield graph
            if checkpoint:
                checkpoint.finish()
        else:
            if self.kernel == "rbf" and n > MAX_RBF_ROWS:
                raise ValueError(
                    f'kernel="rbf" links all pairs of rows, which for {n:,} rows takes '
                    f'{12e-9 * n * n:.1f} GB. It is limited to {MAX_RBF_ROWS:,}: use kernel="knn".'
                )
            with Shards(data.row_blocks(1)) as shards:
                (affinity,) = shards.map(_affinity, self._kernel_function())
            if affinity.shape != (n, n):
                raise ValueError(
                    f"kernel(X, X) must have shape {(n, n)}, but has shape {affinity.shape}."
                )
            with opened(affinity) as graph:
                yield graph

    def _spread(self, graph: Dataset, labels: Array, on_round: Reporter) -> Result:
        supersteps, observer = count(), on_round.observer(self._fitted)

        def report(figures: dict[str, float], so_far: Callable[[], Result]) -> bool:
            if next(supersteps) == 0:  # which only sends the given labels, and is not a round
                return False
            return bool(observer.on_round({"change": figures["change"]}, so_far))

        return run_on(
            graph,
            Spreading(len(self.classes_), self.alpha, self.tol),
            {"_label": labels},
            max_supersteps=self.max_iter + 1,
            external_memory=self.external_memory,
            checkpoint_dir=self.checkpoint_dir,
            observer=observer._replace(on_round=report),
        )

    def _kernel_function(self) -> Callable[[Matrix, Matrix], Matrix] | None:
        if self.kernel == "rbf":
            return partial(rbf_kernel, gamma=self.gamma)
        return None if isinstance(self.kernel, str) else self.kernel

    def _fitted(self, result: Result) -> dict[str, Any]:
        scores = result.data["scores"]
        totals = scores.sum(axis=1, keepdims=True)
        scores /= np.where(totals > 0, totals, 1)
        return {
            "label_distributions_": scores,
            "transduction_": self.classes_[scores.argmax(axis=1)],
            "n_iter_": result.n_supersteps - 1,
        }

    def _vote(self, X: Data, classes: Array | None) -> Any:
        vote = Vote(self.label_distributions_, self.n_neighbors, self._kernel_function(), classes)
        if self.X_ is None:
            return self._map_rows(vote.by_affinity, X)
        if not dask.is_dask_collection(self.X_):
            return self._map_rows(partial(vote.among, self.X_), X)
        X = as_features(X)
        self._check_columns(X, reset=False)
        return vote_on_workers(vote, self.X_, self._n_blocks, X, self._schema)

    def _saved_attributes(self) -> dict[str, Any]:
        rows = in_memory(self.X_, self._schema) if dask.is_dask_collection(self.X_) else self.X_
        return {**super()._saved_attributes(), "X_": rows}

    def _check_loaded(self) -> None:
        super()._check_loaded()
        n_rows = self.n_features_in_ if self.X_ is None else self.X_.shape[0]
        if self.label_distributions_.shape != (n_rows, len(self.classes_)):
            raise ValueError("label_distributions_ does not match the rows and the classes")
        if self.X_ is not None and self.X_.shape[1:] != (self.n_features_in_,):
            raise ValueError("X_ does not match n_features_in_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.kernel == "precomputed"
        return tags


def _affinity(shard: Shard, kernel: Callable[[Matrix, Matrix], Matrix]) -> Matrix:
    return sp.csr_array(kernel(shard.block.X, shard.block.X))
