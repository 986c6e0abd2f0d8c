"""Every metric against scikit-learn's, over several chunks."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import ensemble, linear_model, metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import calibration_curve
from sklearn.naive_bayes import GaussianNB

import daskml_cocoa as dc
from daskml_cocoa import evaluate, get_scorer

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
signal = X @ [1.0, -0.5, 0.0] + rng.normal(size=len(X))
weight = rng.uniform(0, 2, len(X)) * (np.arange(len(X)) % 7 > 0)
amounts = np.exp(signal / 2)

RATES = ["precision", "recall", "f1", "jaccard"]
AVERAGED = [f"{rate}_{mean}" for rate in RATES for mean in ("micro", "macro", "weighted")]
CLASSES = [*AVERAGED, "accuracy", "balanced_accuracy", "matthews_corrcoef", "average_precision"]
CLASSES += ["neg_log_loss", "neg_brier_score", "d2_log_loss_score", "d2_brier_score"]
TWO = [*CLASSES, *RATES, "roc_auc"]
RATIOS = ["positive_likelihood_ratio", "neg_negative_likelihood_ratio"]
MORE = [*CLASSES, "roc_auc_ovr", "roc_auc_ovr_weighted", "top_k_accuracy"]
ERRORS = ["squared", "squared_log", "absolute", "absolute_percentage"]
REAL = [*(f"neg_mean_{name}_error" for name in ERRORS), "r2", "explained_variance"]
REAL += ["neg_root_mean_squared_error", "neg_root_mean_squared_log_error"]
REAL += ["neg_median_absolute_error", "d2_absolute_error_score"]
DEVIANCES = ["neg_mean_poisson_deviance", "neg_mean_gamma_deviance"]
FOREST = {"n_estimators": 5, "max_depth": 3, "random_state": 0}


def lazy(*arrays, rows=130):
    return [None if a is None else da.from_array(a, (rows, -1)[: a.ndim]) for a in arrays]


class Given(ClassifierMixin, BaseEstimator):
    """Its scores are its only feature."""

    def fit(self, X=None, y=None):
        self.classes_ = np.array([False, True])
        return self

    def decision_function(self, X):
        return X[:, 0]

    def predict(self, X):
        return X[:, 0] > 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize(
    ("model", "y", "names", "unweighted"),
    [
        (dc.LogisticRegression(), (signal > 1) * 1, TWO, RATIOS),
        (
            linear_model.LogisticRegression(),
            (signal > 1) + 1,
            TWO,
            RATIOS,
        ),  # 1 is the positive class
        (dc.GBDTClassifier(n_estimators=3), np.digitize(signal, [-1, 1]), MORE, ["roc_auc_ovo"]),
        (
            ensemble.RandomForestClassifier(**FOREST),
            np.array(list("abcd"))[np.digitize(signal, [-1, 1, 3])],
            MORE,
            ["roc_auc_ovo", "roc_auc_ovo_weighted"],
        ),
        (
            ensemble.RandomForestClassifier(**FOREST),
            (np.c_[signal, X[:, :2]] > 0.5) * 1,
            [*AVERAGED, "accuracy", "roc_auc", "average_precision"],
            [],
        ),
        (dc.GammaRegressor(), amounts, REAL + DEVIANCES, ["neg_max_error"]),
        (ensemble.RandomForestRegressor(**FOREST), np.c_[amounts, X[:, 0] ** 2], REAL, []),
    ],
)
def test_scores_equal_scikit_learns(model, y, names, unweighted):
    model.fit(X, y)
    order = np.argsort(signal)  # so that some chunks have one class
    for w, own in ((None, names + unweighted), (weight, names)):
        options = {} if w is None else {"sample_weight": w}
        expected = {name: metrics.get_scorer(name)(model, X, y, **options) for name in own}
        for rows, target, w_ in ((X, y, w), lazy(X[order], y[order], w if w is None else w[order])):
            found = evaluate(model, rows, target, scoring=own, sample_weight=w_).scores
            assert found == pytest.approx(expected, rel=1e-9, abs=1e-12)
    assert {name: get_scorer(name)(model, X, y, weight) for name in own} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "own", "loss"),
    [
        (dc.TweedieRegressor(power=1.3), "tweedie", {"power": 1.3}),
        (linear_model.PoissonRegressor(), "tweedie", {"power": 1}),
        (dc.GBDTRegressor(objective="reg:gamma", n_estimators=2), "tweedie", {"power": 2}),
        (linear_model.QuantileRegressor(quantile=0.8, alpha=0), "pinball", {"alpha": 0.8}),
    ],
)
def test_the_default_metrics_follow_the_models_own_loss(model, own, loss):
    p = model.fit(X, amounts).predict(X)
    names = (
        {"tweedie": "mean_tweedie_deviance", "pinball": "mean_pinball_loss"}[own],
        f"d2_{own}_score",
    )
    mean, d2 = (getattr(metrics, name)(amounts, p, sample_weight=weight, **loss) for name in names)
    found = evaluate(model, *lazy(X, amounts), sample_weight=weight).scores
    assert [found[f"neg_{names[0]}"], found[names[1]]] == pytest.approx([-mean, d2])


def test_a_power_or_quantile_can_be_named():
    model = dc.GammaRegressor().fit(X, amounts)
    p, names = model.predict(X), ["d2_tweedie_score@3", "neg_mean_pinball_loss@0.1"]
    expected = [
        metrics.d2_tweedie_score(amounts, p, power=3),
        -metrics.mean_pinball_loss(amounts, p, alpha=0.1),
    ]
    assert list(evaluate(model, X, amounts, scoring=names).scores.values()) == pytest.approx(
        expected
    )


def test_several_quantiles_are_averaged():
    model = dc.GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.2, 0.9])
    pairs = zip(
        model.set_params(n_estimators=2).fit(X, signal).predict(X).T, (0.2, 0.9), strict=True
    )
    expected = np.mean([metrics.mean_pinball_loss(signal, p, alpha=alpha) for p, alpha in pairs])
    found = evaluate(model, *lazy(X, signal)).scores
    assert found["neg_mean_pinball_loss"] == pytest.approx(-expected)
    with pytest.raises(ValueError, match="'r2' is not for a model of several quantiles"):
        evaluate(model, X, signal, scoring="r2")


def test_queries_may_cross_chunks(backend):
    qid, y = np.arange(len(X)) // 20, np.digitize(signal, [0, 1, 2])
    model = linear_model.Ridge().fit(X, y)
    scores, rows = model.predict(X), lazy(X, y, qid)
    expected = metrics.ndcg_score(2 ** y.reshape(-1, 20) - 1, scores.reshape(-1, 20), k=5)
    found = evaluate(model, *rows[:2], qid=rows[2], scoring="ndcg@5").scores
    assert found == pytest.approx({"ndcg@5": expected})


@pytest.mark.parametrize(
    "model",
    [dc.PoissonRegressor(alpha=0), dc.GBDTRegressor(objective="count:poisson", n_estimators=3)],
)
def test_an_exposure_counts_alike_as_an_offset_and_as_a_weight(model):
    exposure = np.random.default_rng(1).uniform(0.1, 3, len(X))
    claims = np.random.default_rng(2).poisson(amounts * exposure)
    name = model._offset_name
    model.fit(X, claims, **{name: np.log(exposure)})
    rate = model.predict(X, **{name: 0})
    rows = lazy(X, claims, np.log(exposure))
    report = evaluate(model, *rows[:2], offset=rows[2])
    d2 = metrics.d2_tweedie_score(claims / exposure, rate, sample_weight=exposure, power=1)
    assert report.scores["d2_tweedie_score"] == pytest.approx(d2)
    assert d2 == pytest.approx(model.score(X, claims, **{name: np.log(exposure)}))

    _, groups = np.unique(-rate.round(10), return_inverse=True)
    held, seen = (np.append(0, np.bincount(groups, each).cumsum()) for each in (exposure, claims))
    top = np.interp(report.lift.share, held / held[-1], seen / seen[-1])
    assert_allclose(report.lift.lift, top / report.lift.share)
    assert_allclose(report.calibration.weight, exposure.sum() / 10)
    assert report.calibration.observed.mean() == pytest.approx(claims.sum() / exposure.sum())
    assert report.calibration.predicted.mean() == pytest.approx(np.average(rate, weights=exposure))
    by_weight = evaluate(model, X, claims / exposure, sample_weight=exposure, offset=0)
    assert_allclose(by_weight.lift, report.lift)
    assert_allclose(by_weight.calibration, report.calibration)


def test_the_curves_and_the_confusion_matrix():
    y = np.where(signal > 1, "yes", "no")
    model = linear_model.LogisticRegression().fit(X, y)
    report, p = evaluate(model, *lazy(X, y)), model.predict_proba(X)[:, 1]
    assert_allclose(report.confusion_matrix, metrics.confusion_matrix(y, model.predict(X)))
    assert_allclose(
        report.calibration[1::-1], calibration_curve(y == "yes", p, n_bins=10, strategy="quantile")
    )
    chosen = model.decision_function(X) >= report.roc.threshold[:, None] - 1e-12
    assert_allclose(report.roc[:2], [chosen[:, y == each].mean(axis=1) for each in ("no", "yes")])
    assert metrics.auc(*report.roc[:2]) == pytest.approx(report.scores["roc_auc"])
    assert_allclose(
        report.precision_recall.precision,
        (chosen[1:] & (y == "yes")).sum(axis=1) / chosen[1:].sum(axis=1),
    )
    assert report.lift.lift[9] == pytest.approx(
        np.mean(y[np.argsort(-p)[:60]] == "yes") / np.mean(y == "yes")
    )
    assert str(report).splitlines()[:2] == [
        "LogisticRegression on 600 rows, for the class 'yes'",
        f"roc_auc             {metrics.roc_auc_score(y, p):.5f}",
    ]


@pytest.mark.parametrize("model", [dc.LogisticRegression(), GaussianNB()])
def test_naming_the_first_class_equals_fitting_its_flag(model):
    y, names = np.where(signal > 1, "left", "stayed"), dict.fromkeys(TWO + RATIOS).keys()
    expected = evaluate(model.fit(X, y == "left"), X, y == "left", scoring=names)
    found = evaluate(model.fit(X, y), *lazy(X, y), scoring=names, pos_label="left")
    assert found.scores == pytest.approx(expected.scores)
    assert found.pos_label == "left"
    for curve in ("roc", "precision_recall", "calibration", "lift"):
        assert_allclose(getattr(found, curve), getattr(expected, curve), atol=1e-9)
    f1 = metrics.f1_score(y, model.predict(X), pos_label="left")
    assert get_scorer("f1", pos_label="left")(model, X, y) == pytest.approx(f1)
    with pytest.raises(ValueError, match=r"'gone' is not one of \['left', 'stayed'\]"):
        evaluate(model, X, y, pos_label="gone")
    with pytest.raises(ValueError, match="pos_label is for two classes, and not for a regressor"):
        evaluate(dc.Ridge().fit(X, signal), X, signal, pos_label=1)


def test_a_search_on_folds_takes_a_scorers_class():
    y = np.where(signal > 1, "left", "stayed")
    own = dc.LogisticRegressionCV(Cs=[1], scoring=get_scorer("f1", pos_label="left")).fit(X, y)
    scorer = metrics.make_scorer(metrics.f1_score, pos_label="left")
    other = dc.LogisticRegressionCV(Cs=[1], scoring=scorer).fit(X, y)
    assert_allclose(own.scores_["stayed"], other.scores_["stayed"])
    assert own.score(X, y) == pytest.approx(other.score(X, y))


N = 600_000
SCORES = {
    "ties": lambda z: z.round(),
    "a tie among distinct scores": lambda z: np.where(abs(z) < 0.5, 0, z),
    "tiny": lambda z: np.exp(60 * z - 300),
    "huge": lambda z: np.sinh(100 * z),
    "narrow": lambda z: 0.5 + 1e-11 * z,
}


@pytest.mark.grid
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("share", [0.4, 2e-5])
@pytest.mark.parametrize("spread", SCORES)
def test_rank_metrics_of_long_data_are_close_to_exact(spread, share, weighted):
    rng = np.random.default_rng(0)
    y = rng.random(N) < share
    scores = SCORES[spread](rng.normal(size=N) + 1.5 * y)
    w = rng.lognormal(0, 3, N) if weighted else None
    exact = [
        f(y, scores, sample_weight=w)
        for f in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    rows = lazy(scores[:, None], y, w, rows=N // 3)
    names = ["roc_auc", "average_precision"]
    found = evaluate(Given().fit(), *rows[:2], sample_weight=rows[2], scoring=names).scores
    assert list(found.values()) == pytest.approx(exact, abs=2e-5)


@given(
    st.lists(st.tuples(st.floats(-1e300, 1e300) | st.integers(0, 2), st.booleans()), max_size=30),
    st.integers(1, 9),
)
def test_any_scores_in_any_chunks(pairs, rows):
    scores, y = map(np.array, zip((0.0, True), (1.0, False), *pairs, strict=True))
    found = get_scorer("roc_auc")(Given().fit(), *lazy(scores[:, None], y, rows=rows))
    assert found == pytest.approx(metrics.roc_auc_score(y, scores))


def test_r2_keeps_its_digits_far_from_zero():
    model = linear_model.LinearRegression().fit(X, y := signal + 1e9)
    score = partial(get_scorer("r2"), model)
    assert score(*lazy(X, y)) == pytest.approx(metrics.r2_score(y, model.predict(X)), rel=1e-7)
