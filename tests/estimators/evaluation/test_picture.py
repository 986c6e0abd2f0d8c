import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import linear_model

from daskml_cocoa import evaluate, plot

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
signal = X[:, 0] + rng.normal(size=len(X))


def panels(report):
    figure = plot.evaluation(report)
    figure.canvas.draw()
    plt.close(figure)
    return {ax.get_title().partition(",")[0]: ax for ax in figure.axes}


def report_of(model, y):
    return evaluate(model.fit(X, y), X, y)


def test_each_panel_draws_the_reports_numbers():
    labels = np.array([r"$\costs$", "_b" * 50])[(signal > 0) * 1]
    report = report_of(linear_model.LogisticRegression(), labels)
    drawn = panels(report)
    for title, curve in {
        "ROC": report.roc,
        "Calibration": report.calibration,
        "Lift": report.lift,
    }.items():
        assert_array_equal(drawn[title].lines[-1].get_data(), curve[:2])
    counts = [float(each.get_text()) for each in drawn["Confusion matrix"].texts]
    assert_array_equal(counts, report.confusion_matrix.ravel())
    assert drawn["Scores"].texts[1].get_text() == f"{report.scores['roc_auc']:.4f}"


def test_models_are_compared_on_the_panels_that_they_have():
    models = {"_plain": linear_model.Ridge(), "counts": linear_model.PoissonRegressor()}
    drawn = panels({name: report_of(model, np.exp(signal)) for name, model in models.items()})
    assert list(drawn) == ["Scores", "Calibration", "Lift"]
    assert [each.get_text() for each in drawn["Lift"].figure.legends[0].texts] == list(models)
    with pytest.raises(ValueError, match="Give the report"):
        plot.evaluation(models["counts"])
