"""The examples, at a small size, on a cluster."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


def test_text_classification(client):
    assert example("text_classification")(n_documents=1200) > 0.85


def test_parquet_pipeline(client, tmp_path):
    linear, trees = example("parquet_pipeline")(tmp_path, every=40, n_trees=10)

    # Find each prediction's flight by its keys, and predict it again from pandas.
    written = pd.read_parquet(tmp_path / "predictions")
    flights = pd.read_parquet(tmp_path / "flights").query("day > 24").dropna(subset="arr_delay")
    weather = pd.read_parquet(tmp_path / "weather").drop(columns=["year", "month", "day", "hour"])
    rows = written.merge(flights, validate="1:1").merge(weather, how="left")
    rows = rows.fillna({"temp": 55, "humid": 60, "visib": 10})
    rows = rows.fillna({"wind_speed": 0, "wind_gust": 0, "precip": 0})
    assert len(rows) == len(written) == len(flights)
    assert rows.late.equals(rows.arr_delay > 15)
    for model, found in ((linear, rows.linear), (trees, rows.trees)):
        assert_allclose(found, model.predict_proba(rows[model.feature_names_in_])[:, 1])
        assert roc_auc_score(rows.late, found) > 0.6


def test_genotype_selection(client, tmp_path):
    assert example("genotype_selection")(n_variants=800, picture=tmp_path / "path.png") == 1
    assert plt.imread(tmp_path / "path.png").std() > 0
    plt.close()


def test_claim_frequency(client, tmp_path):
    frequency, severity, balance = example("claim_frequency")(tmp_path, n_customers=15_000)
    for table in (frequency, severity):
        assert table.truth.between(table.lower, table.upper).sum() >= 5
        assert (table.upper / table.lower < 1.5).all()
    assert abs(balance - 1) < 0.1
    assert {path.name for path in tmp_path.glob("*.png")} == {"effects.png", "lift.png"}
