"""`to_onnx`: from a model's margins to its outputs."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, is_classifier

from daskml_cocoa._files import File, StorageOptions, replacing
from daskml_cocoa._typing import Array
from daskml_cocoa.estimators.calibration import CalibratedClassifier
from daskml_cocoa.estimators.chain import Chain
from daskml_cocoa.estimators.gbdt.fitted import FittedTrees
from daskml_cocoa.estimators.linear.glm import TweedieModel
from daskml_cocoa.linear.objectives.tweedie import Tweedie
from daskml_cocoa.metrics.calibration import LEAST_PROBABILITY
from daskml_cocoa.trees import losses

from .columns import Columns, holds_numbers
from .encoder import encoded
from .features import weighted_sums
from .graph import Tensor, side_by_side
from .trees import margins_of_columns, margins_of_terms

if TYPE_CHECKING:
    import onnx


class _Margins(NamedTuple):
    values: Tensor
    width: int


def to_onnx(
    estimator: BaseEstimator, path: File | None = None, *, storage_options: StorageOptions = None
) -> "onnx.ModelProto":
    """Export a fitted model, so that onnxruntime predicts with it. Needs the extra `onnx`.

    Parameters
    ----------
    estimator : fitted estimator
        Trees or a linear model, alone or in a `Pipeline` after a `TableEncoder`, or a
        `CalibratedClassifier` of one. What cannot be exported exactly is a `ValueError`.
    path : path, fsspec URL or open binary file, optional
        Where to write the model too.
    storage_options : dict, optional
        For the URL's filesystem.

    Returns
    -------
    onnx.ModelProto
        A model that was fitted on a table has an input of shape (n, 1) for each column, under its
        name: strings as strings, numbers as doubles, and dates as seconds since 1970. One that was
        fitted on a matrix has the input `X`. One that was fitted with an `offset` or `base_margin`
        has that input too. The outputs are `label` and `probabilities`, or `prediction`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import Ridge, to_onnx
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> graph = to_onnx(Ridge().fit(X[["age", "bmi"]], y)).graph
    >>> [each.name for each in (*graph.input, *graph.output)]
    ['age', 'bmi', 'prediction']
    """
    chain, calibration = Chain.calibrated(estimator, "to_onnx")
    margins = _margins(chain)
    graph = margins.values.graph
    if calibration:
        _calibrate(calibration, margins)
    elif is_classifier(chain.model):
        _classify(chain.model, margins)
    else:
        flat = margins.width == 1
        graph.output("prediction", _mean(chain.model, margins), None if flat else margins.width)
    exported = graph.model(type(chain.model).__name__)
    if path is not None:
        with replacing(path, storage_options) as file:
            file.write(exported.SerializeToString())
    return exported


def _margins(chain: Chain) -> _Margins:
    encoder, model = chain.encoder, chain.model
    if encoder:
        columns, terms = encoded(encoder._encoding, encoder._schema)
    else:
        schema = model._expected_schema()
        columns = Columns(schema, matrix=all(map(holds_numbers, schema.vocabularies.values())))
    graph, needs_offset = columns.graph, model._needs_offset
    if isinstance(model, FittedTrees):
        forest = model._trees()
        if (needs_offset or model._had_base_margin) and not forest.on_margin:
            # In such a forest, the base margin takes the place of the intercept.
            forest, needs_offset = replace(forest, base=np.zeros_like(forest.base)), True
        width = forest.n_outputs
        if encoder:
            values = margins_of_terms(forest, graph, terms, encoder._encoding.dtype)
        else:
            values = margins_of_columns(forest, columns)
    else:
        coef = np.asarray(model._coef_rows(), float)
        if encoder:
            values = weighted_sums(graph, terms, sp.csr_array(coef.T))
        else:
            values = columns.several(range(coef.shape[1])).apply("MatMul", coef.T)
        width, fault = len(coef), "infinity" if encoder else "NaN or infinity"
        values = values.checked(f"Input X contains {fault}") + np.asarray(model.intercept_, float)
    if needs_offset:
        name = graph.free_name(str(model._offset_name))
        values += graph.input(name, float, width, "As in fit, or 0 for one unit of exposure")
    return _Margins(values, width)


def _mean(model: BaseEstimator, margins: _Margins) -> Tensor:
    """A regressor's or a ranker's predictions."""
    values = margins.values
    if isinstance(model, TweedieModel):
        return values.apply("Exp") if isinstance(model._loss(), Tweedie) else values
    match model._link() if isinstance(model, FittedTrees) else None:
        case losses.LogLinkObjective():
            return values.apply("Exp")
        case losses.LogisticObjective():
            return values.apply("Sigmoid")
        case losses.QuantileError(sort=True, alphas=alphas):
            operands = [values, values.graph.tensor(np.array([margins.width]))]
            rising, _ = values.graph.node("TopK", operands, [float, np.int64], largest=0)
            return rising.columns(np.argsort(alphas).argsort())
    return values


def _classify(model: BaseEstimator, margins: _Margins) -> None:
    (values, width), graph, classes = margins, margins.values.graph, np.asarray(model.classes_)
    if isinstance(model, FittedTrees) and model._multilabel():
        graph.output("label", (values > 0).astype(np.int64), width)
        graph.output("probabilities", values.apply("Sigmoid"), width, "Of each target being 1")
        return
    scores = values * np.array([-1.0, 1.0]) if width == 1 else values
    _output_label(_likeliest(scores), classes)
    if hasattr(model, "predict_proba"):
        _output_probabilities(scores.apply("Sigmoid" if width == 1 else "Softmax"), classes)
    else:
        graph.output("scores", values, None if width == 1 else width, "The decision function")


def _calibrate(calibration: CalibratedClassifier, margins: _Margins) -> None:
    (scores, width), classes = margins, np.asarray(calibration.classes_)
    if width == 2:  # a softmax of two classes, whose decision function is their difference
        scores, width = scores.columns([1]) - scores.columns([0]), 1
    elif calibration.response_method_ == "predict_proba":
        scores = scores.apply("Softmax")
        scores = _log_odds(scores) if calibration.method_ == "sigmoid" else scores
    if calibration.knots_ is None or calibration.levels_ is None:
        assert calibration.slopes_ is not None
        assert calibration.intercepts_ is not None
        # Not `Sigmoid`, which rounds small probabilities to zero: their ratios matter below.
        odds = (-(scores * calibration.slopes_ + calibration.intercepts_)).apply("Exp")
        p = (odds + 1).apply("Reciprocal")
    else:
        curves = enumerate(zip(calibration.knots_, calibration.levels_, strict=True))
        p = side_by_side([_interpolated(scores.columns([at]), *curve) for at, curve in curves])
    if width == 1:
        probabilities = side_by_side([-p + 1, p])
    else:
        p = p.replace(p.apply("ReduceSum", np.array([1])).equals(0), 1)
        probabilities = p / p.apply("ReduceSum", np.array([1]))
    if calibration.threshold_ is None:
        _output_label(_likeliest(probabilities), classes)
    else:
        _output_label((p >= calibration.threshold_).astype(np.int64), classes)
    _output_probabilities(probabilities, classes)


def _log_odds(p: Tensor) -> Tensor:
    """As `metrics.calibration.log_odds`."""
    rest = (-p + 1).replace(p > 0.5, p.replace(p > 0.5, 0).apply("ReduceSum", np.array([1])))
    return (p.apply("Max", LEAST_PROBABILITY) / rest.apply("Max", LEAST_PROBABILITY)).apply("Log")


def _interpolated(x: Tensor, knots: Array, levels: Array) -> Tensor:
    """`np.interp`, whose flat stretches give their level exactly, as a threshold may be one."""
    x = x.apply("Clip", knots[0], knots[-1])
    span, slopes = x.count_reached(knots[1:]), np.append(np.diff(levels) / np.diff(knots), 0)
    return span.pick(slopes) * (x - span.pick(knots)) + span.pick(levels)


def _likeliest(scores: Tensor) -> Tensor:
    return scores.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)


def _output_probabilities(probabilities: Tensor, classes: Array) -> None:
    order = f"In the order of {classes.tolist()}"
    probabilities.graph.output("probabilities", probabilities, len(classes), order)


def _output_label(position: Tensor, classes: Array) -> None:
    classes = np.array(classes.tolist()) if classes.dtype == object else classes
    if classes.dtype.kind not in "biufUT":
        raise ValueError(
            f"ONNX has no type for a class such as {classes[0]!r}. Fit with numbers or strings."
        )
    labels = classes.astype(object) if classes.dtype.kind in "UT" else classes
    counting = labels.dtype == np.int64 and labels.tolist() == list(range(len(labels)))
    position.graph.output("label", position if counting else position.pick(labels), None)
