"""Small problems, and each estimator's objective and optimum found without this package."""

import warnings

import numpy as np
from scipy.special import logsumexp
from sklearn import linear_model, svm
from sklearn.metrics import mean_tweedie_deviance

import daskml_cocoa


def make_data(kind, n=150, p=12, seed=0):
    """Correlated, uncentred and partly zero features, a target of this kind, and weights."""
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, p)) + 0.6 * rng.standard_normal((n, 1)) + 0.5) / 2
    X *= rng.random((n, p)) < 0.6
    signal = X @ (rng.standard_normal((p, 3)) * (rng.random((p, 1)) < 0.5))
    signal += 0.6 * rng.standard_normal((n, 3)) + [0.5, 0, 0]
    y = {
        "real": signal[:, 0] + 2,
        "targets": signal[:, :2],
        "binary": (signal[:, 0] > np.quantile(signal[:, 0], 0.65)).astype(int),
        "classes": (signal - signal.mean(axis=0)).argmax(axis=1),
    }[kind]
    return X, y, rng.integers(0, 4, n).astype(float)


def objective(model, X, y, weight=None):
    """Of a fitted linear estimator, ours or scikit-learn's, as its documentation states it."""
    name, coef = type(model).__name__, np.atleast_2d(model.coef_)
    weight = np.ones(len(y)) if weight is None else weight
    intercept = np.broadcast_to(model.intercept_, len(coef))
    margins = X @ coef.T + intercept
    if name.endswith("Regressor"):
        power = {"PoissonRegressor": 1, "GammaRegressor": 2}.get(name) or model.power
        deviance = mean_tweedie_deviance(y, model.predict(X), sample_weight=weight, power=power)
        return deviance / 2 + model.alpha * _mix(coef, getattr(model, "l1_ratio", 0))
    if name in ("Lasso", "ElasticNet", "Ridge", "LinearRegression"):
        squares = weight @ (y.reshape(len(y), -1) - margins) ** 2
        if name in ("Ridge", "LinearRegression"):
            return np.sum(squares + np.asarray(getattr(model, "alpha", 0)) * (coef**2).sum(axis=1))
        return squares.sum() / (2 * weight.sum()) + model.alpha * _mix(coef, model.l1_ratio)
    if name != "LogisticRegression" or model.solver == "liblinear":
        coef = np.column_stack([coef, intercept / _setting(model, "intercept_scaling")])
    if name == "LinearSVR":
        excess = np.maximum(np.abs(y - margins[:, 0]) - model.epsilon, 0)
        return _mix(coef, 0) + model.C * weight @ excess ** (1 + model.loss.startswith("squared"))
    by_class = np.array([(model.class_weight or {}).get(label, 1) for label in y])
    own = y[:, None] == model.classes_[-len(coef) :]
    if name == "LinearSVC":
        factor = by_class[:, None] if len(coef) == 1 else np.where(own, by_class[:, None], 1)
        excess = np.maximum(1 - np.where(own, margins, -margins), 0)
        losses = factor * excess ** (1 + model.loss.startswith("squared"))
        return _mix(coef, model.penalty == "l1") + model.C * (weight @ losses).sum()
    if len(coef) == 1:
        margins, own = np.column_stack([0 * margins, margins]), np.column_stack([~own, own])
    losses = (weight * by_class) @ (logsumexp(margins, axis=1) - margins[own])
    C = _setting(model, "C")
    return losses if np.isinf(C) else _mix(coef, model.l1_ratio) + C * losses


def _setting(model, name):
    """From scikit-learn 1.10, these default to a placeholder that means 1."""
    return 1.0 if getattr(model, name) == "deprecated" else getattr(model, name)


def _mix(coef, l1_ratio):
    return l1_ratio * np.abs(coef).sum() + 0.5 * (1 - l1_ratio) * (coef**2).sum()


def optimum(name, parameters, X, y, weight=None):
    """scikit-learn's fit at a very tight tolerance."""
    kind = getattr(linear_model, name, None) or getattr(svm, name)
    tight = {"tol": 1e-11, "max_iter": 200_000, "random_state": 0}
    if name.endswith("Regressor"):
        tight = {"tol": 1e-11, "solver": "newton-cholesky"}
    if name == "LinearRegression":
        tight = {"tol": 1e-15}
    if name == "LogisticRegression":
        tight["solver"] = "saga" if parameters.get("l1_ratio") else "newton-cholesky"
    if name.startswith("LinearSV") and parameters.get("penalty") != "l1":
        tight["dual"] = True
    with warnings.catch_warnings(action="ignore"):
        return kind(**tight | parameters).fit(X, y, sample_weight=weight)


def ours(name, parameters):
    return getattr(daskml_cocoa, name)(**parameters)


def make_amounts(power):
    """Like `make_data`, with a target of the Tweedie family, and then offsets."""
    X, signal, weight = make_data("real")
    rng = np.random.default_rng(1)
    offset = np.log(rng.uniform(0.2, 3, len(X)))
    mean = np.exp(0.4 * signal + offset)
    if power == 2:
        return X, rng.gamma(4, mean / 4), weight, offset
    counts = rng.poisson(mean).astype(float)
    return X, counts if power == 1 else rng.gamma(2 * counts, 0.5), weight, offset
