import inspect
import re

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.metrics import get_scorer, mean_absolute_error
from sklearn.pipeline import make_pipeline

from daskml_cocoa import GBDTRegressor, Lasso, LinearRegression, RidgeCV
from daskml_cocoa.estimators.progress import CallbackSupportMixin, reporting

X, y = np.zeros((4, 1)), np.ones(4)


class Halver(CallbackSupportMixin, RegressorMixin, BaseEstimator):
    """Halves its distance to 1 each round."""

    def __init__(self, verbose=False):
        self.verbose = verbose

    def fit(self, X, y):
        with reporting(self, 10, X, y) as on_round:
            for rounds in range(1, 4):
                level = 1 - 0.5**rounds
                if on_round({"gap": 1 - level}, lambda level=level: {"level_": level}):
                    break
            self.level_ = level
        return self

    def predict(self, X):
        return np.full(len(X), self.level_)


class Recorder(FitCallback):
    def __init__(self, react=lambda context: False):
        self.react = react
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.events.append(f"end {context.task_name}")
        return context.task_name == "round" and self.react(context)

    def teardown(self, estimator, context):
        self.events.append("teardown")


def scoring_monitor(scoring):
    """scikit-learn 1.10 has renamed the argument, and the log."""
    name = min(set(inspect.signature(ScoringMonitor).parameters) & {"scoring", "scoring_train"})
    return ScoringMonitor(**{name: scoring})


def logged(monitor):
    log = monitor.get_logs()
    return log.data if hasattr(log, "data") else log.train_scores


def test_the_bar_shows_round_time_and_figures_only_when_verbose(capsys):
    Halver().fit(X, y)
    assert capsys.readouterr().err == ""
    Halver(verbose=True).fit(X, y)
    last = capsys.readouterr().err.split("\r")[-1]
    assert last.startswith("Halver: round 3/10")
    assert last.rstrip().endswith(", gap=0.125")


def test_the_bar_fills_with_the_digits_of_the_relative_gap(capsys):
    def last_line(model):
        rng = np.random.default_rng(0)
        model.set_params(verbose=True).fit(rng.normal(size=(40, 3)), rng.normal(size=40))
        return capsys.readouterr().err.split("\r")[-1].rstrip()

    halfway = Halver()
    halfway.tol = 0.125**2
    line = last_line(halfway)
    assert line.endswith(", relative gap=0.125, tol=0.01562")
    assert re.fullmatch(r"(\S+) +", bar := line.split("|")[1])
    assert len(bar.rstrip()) / len(bar) == pytest.approx(0.5, abs=0.11)
    assert " " not in last_line(Lasso(0.01)).split("|")[1]
    assert "gap" not in last_line(LinearRegression())


def test_a_callback_sees_each_round_and_can_stop_the_fit():
    recorder = Recorder(lambda context: context.figures["gap"] <= 0.25)
    assert Halver().set_callbacks(recorder).fit(X, y).level_ == 0.75
    rounds = ["begin round", "end round"] * 2
    assert recorder.events == ["setup", "begin fit", *rounds, "end fit", "teardown"]


def test_callbacks_are_torn_down_after_an_error():
    recorder = Recorder(lambda context: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Halver().set_callbacks(recorder).fit(X, y)
    assert recorder.events[-1] == "teardown"


def test_scoring_monitor_scores_each_round_and_the_finished_model():
    monitor = scoring_monitor("neg_mean_absolute_error")
    Halver().set_callbacks(monitor).fit(X, y)
    scores = sorted(row["neg_mean_absolute_error"] for row in logged(monitor))
    assert scores == [-0.5, -0.25, -0.125, -0.125]


@pytest.mark.parametrize("kind", [Lasso, RidgeCV, GBDTRegressor])
@pytest.mark.parametrize("routed", [False, True])
def test_a_monitor_scores_with_the_weights_of_the_fit(kind, routed):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(40, 2)), rng.normal(size=40), rng.exponential(size=40)
    with config_context(enable_metadata_routing=routed):
        scorer, model = get_scorer("neg_mean_absolute_error"), kind()
        if routed:
            scorer.set_score_request(sample_weight=True)
            model.set_fit_request(sample_weight=True)
        monitor, recorder = scoring_monitor({"error": scorer}), Recorder()
        model.set_callbacks(monitor, recorder)
        (make_pipeline(model) if routed else model).fit(X, y, sample_weight=weight)
    (last,) = [row["error"] for row in logged(monitor) if row["task_name"] == "fit"]
    assert last == pytest.approx(-mean_absolute_error(y, model.predict(X), sample_weight=weight))
    assert recorder.events[-2:] == ["end fit", "teardown"]
