"""A model's responses to rows, as one matrix of numbers that is lazy if the rows are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from daskml_cocoa._typing import Array, Data, Predicted, Shaped
from daskml_cocoa.data import Offset, checks
from daskml_cocoa.data.convert import factorize, unwrap
from daskml_cocoa.data.describe import ValueSummary, describe_labels
from daskml_cocoa.data.lazy.offsets import OffsetFormat
from daskml_cocoa.estimators import stored
from daskml_cocoa.metrics.metric import Response, Scored, from_margin
from daskml_cocoa.metrics.scorer_names import Task

from .model import Model, is_lazy

#: Their labels and probabilities follow from their margins, so these are worked out only once.
_LINKED = ("GBDTClassifier", "LinearSVC", "LogisticRegression", "LogisticRegressionCV")
#: Rows at a time. More would start threads within a task, and overflow the processor's cache.
_ROWS = 1 << 15

#: Of some rows in memory, and of their offsets, of shape (n_rows, width), or None.
OnRows = Callable[[Data, Array | float | None], Array]


def map_chunks(
    function: OnRows, X: Data, offset: Offset | None, example: Array, prune: bool = True
) -> Predicted:
    """`function` of X's chunks as the user gave them. `example` is one row of its result."""
    constant = cast(float, offset.values) if offset and offset.constant else None
    if is_lazy(X):
        from daskml_cocoa.data.lazy.rowwise import lazily  # imports dask.array

        checks.check_collection(X, "X")
        inputs, form = {"X": X}, None
        if offset and not offset.constant:
            inputs[offset.name], form = offset.checked(), OffsetFormat(offset.name, offset.width)
        return lazily(_OnBand(function, form, constant, example), inputs, prune)
    if not offset or offset.constant:
        return function(X, constant)
    from daskml_cocoa.data.lazy.evaluation import collect

    _, values = collect(X, offset.checked(), names=["X", offset.name])
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    return function(X, offset._replace(values=values).in_memory(n_rows))


@dataclass(frozen=True)
class _OnBand:
    function: OnRows
    form: OffsetFormat | None  # of the band's last chunk, if that is an offset
    constant: float | None
    row: Array

    def __call__(self, band: list[Shaped]) -> Array:
        if not (n_rows := band[0].shape[0]):
            return self.empty_result()
        offsets = self.form.read(band[-1], n_rows) if self.form else None
        X, found = _joined(band[:-1] if self.form else band), []
        for start in range(0, n_rows, _ROWS):
            rows = slice(start, start + _ROWS)
            own = self.constant if offsets is None else offsets[rows]
            found.append(self.function(getattr(X, "iloc", X)[rows], own))
        return np.concatenate([each.T for each in found], axis=-1).T

    def example(self) -> Array:
        return self.row

    def empty_result(self) -> Array:
        return self.row[:0]


def _joined(band: list[Shaped]) -> Shaped:
    if hasattr(band[0], "iloc"):
        return band[0]
    chunks = list(map(unwrap, band))
    if any(map(sp.issparse, chunks)):
        return sp.hstack(list(map(sp.csr_array, chunks)), "csr")
    return chunks[0] if len(chunks) == 1 else np.hstack(chunks)


@dataclass(frozen=True)
class Responder:
    """Gives the responses of some rows side by side, and takes them apart again.

    Attributes
    ----------
    widths : dict
        The columns of each field of `Scored` that is wanted, in their order.
    """

    model: Model
    task: Task
    widths: Mapping[str, int]

    def __call__(self, X: Data, offset: Array | float | None) -> Array:
        options: dict[str, object] = {}
        if offset is not None:
            one_column = isinstance(offset, np.ndarray) and offset.shape[1] == 1
            options[self.model.offset_name()] = np.ravel(offset) if one_column else offset
        call = partial(_call, self.model.last, self.model.transform(X), options)
        found = self._classify(call) if self.task.n_classes else self._regress(call)
        if "exposure" in self.widths:
            exposure = np.exp(np.asarray(offset, np.float64)).T
            found["exposure"] = np.broadcast_to(exposure, found["prediction"].shape)
        for name, width in self.widths.items():
            self._check(name, found[name], width)
        return np.concatenate([found[name] for name in self.widths], dtype=np.float64).T

    @property
    def example(self) -> Array:
        return np.zeros((1, sum(self.widths.values())))

    def scored(self, responses: Array, y: Array, weight: Array) -> Scored:
        ends = np.cumsum(list(self.widths.values()))
        columns = np.split(np.ascontiguousarray(responses.T), ends[:-1])
        found = dict(zip(self.widths, columns, strict=True))
        label = found["label"].T.astype(np.intp).reshape(y.shape) if "label" in found else None
        prediction = found.get("prediction", np.empty((0, len(y))))
        margin = found.get("margin", prediction)
        return Scored(y, weight, margin, prediction, label, found.get("exposure"))

    def _regress(self, call: Callable[[str], Array]) -> dict[str, Array]:
        if self.task.kind == "ranking" and hasattr(self.model.last, "classes_"):
            scores = call(self.model.score_method)
            return {"margin": scores[1:] if len(scores) == 2 else scores}
        return dict.fromkeys(("prediction", "margin"), call("predict"))

    def _classify(self, call: Callable[[str], Array]) -> dict[str, Array]:
        last, wanted, found = self.model.last, self.widths, {}
        if stored.name_of(type(last), stored.ESTIMATORS) in _LINKED:
            margin, rivals = call("decision_function"), self.task.kind == "multiclass"
            return {name: from_margin(cast(Response, name), margin, rivals) for name in wanted}
        decides = self.model.score_method == "decision_function"
        if "prediction" in wanted or ("margin" in wanted and not decides):
            p = call("predict_proba")
            found["prediction"] = found["margin"] = p[1:] if self.task.kind == "binary" else p
        if "margin" in wanted and decides:
            found["margin"] = call("decision_function")
        if "label" in wanted and "prediction" in found and hasattr(last, "_positions"):
            found["label"] = last._positions(p.T)[None]
        elif "label" in wanted:
            found["label"] = labels = call("predict")
            if len(labels) == 1:
                found["label"] = positions(labels[0], self.model.classes)[None]
        return found

    def _check(self, name: str, values: Array, width: int) -> None:
        if len(values) != width:
            if self.task.kind in ("regression", "multilabel") or name == "label":
                raise ValueError(f"y has {width} targets, but the model has {len(values)}.")
            raise ValueError(
                f"{self.model} gives {len(values)} scores for each row, but {width} are needed."
            )
        if name == "label" and self.task.kind == "multilabel":
            check_flags(values, "the predictions")
        # A margin may be infinite, as the logarithm of a probability of 0 is.
        elif np.isnan(values).any() if name == "margin" else not np.isfinite(values).all():
            raise ValueError(f"{self.model} predicts NaN or infinity for some rows of X.")


def _call(model: BaseEstimator, X: Data, options: dict[str, object], method: str) -> Array:
    """The method's result, of shape (n_outputs, n_rows)."""
    found = getattr(model, method)(X, **options)
    if isinstance(found, list) and np.ndim(found[0]) == 2:  # the probabilities of several targets
        pairs = zip(found, model.classes_, strict=True)
        return np.array([p[:, classes == 1].sum(axis=1) for p, classes in pairs])
    return np.atleast_2d(np.asarray(found.toarray() if sp.issparse(found) else found).T)


def check_flags(values: Array, name: str) -> None:
    if not ((values == 0) | (values == 1)).all():
        raise ValueError(f"With several targets for a classifier, {name} must hold only 0 and 1.")


def positions(labels: Shaped, classes: Array, refuse_unseen: bool = True) -> Array:
    """Each label's position in `classes`, or else one past the last."""
    numeric = getattr(labels, "dtype", None) in (np.bool_, np.int8, np.int32, np.int64, np.float64)
    if numeric and len(classes) == 2 and classes.dtype.kind in "biuf" and not np.ma.isMA(labels):
        first, second = (np.ravel(labels) == each for each in classes)  # quicker than a sort
        if (first | second).all():
            return second.astype(np.intp)
    codes, seen = factorize(labels)
    described = ValueSummary(codes.shape, "NaN") if (codes < 0).any() else describe_labels(seen)
    checks.check_values([described], "y", len(codes), len(codes))
    checks.check_label_type(described.labels, classes)
    if seen.dtype.kind == classes.dtype.kind and seen.dtype.kind in "mM":
        seen = seen.astype(classes.dtype)
    known = {label: place for place, label in enumerate(classes.tolist())}
    if refuse_unseen and (unseen := [label for label in seen.tolist() if label not in known]):
        raise ValueError(
            f"y has the label {unseen[0]!r}, which the model has never seen. Its classes are "
            f"{np.array2string(classes, threshold=10, separator=', ')}. Drop or relabel those "
            "rows, or fit the model on that class too."
        )
    return np.array([known.get(label, len(known)) for label in seen.tolist()])[codes]
