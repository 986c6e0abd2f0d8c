"""The examples, at a small size, on a cluster."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]


def test_text_classification(client):
    assert example("text_classification")(n_documents=1200) > 0.85


def test_parquet_pipeline(client):
    assert example("parquet_pipeline")(n_rows=3000) > 0.8


def test_genotype_selection(client, tmp_path):
    assert example("genotype_selection")(n_variants=800, picture=tmp_path / "path.png") == 1
    assert plt.imread(tmp_path / "path.png").std() > 0
    plt.close()
