"""Tune a pipeline on a lazy Parquet table with strings and gaps, with no encoding or imputing.

python examples/parquet_pipeline.py --rows 1000000
"""

import argparse
import tempfile

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
from dask.distributed import Client
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from daskml_cocoa import GBDTClassifier

SAMPLE_ROWS = 50_000


def write_orders(folder, n_rows):
    """Simulate deliveries, late by carrier, by pace, and when nobody weighed the parcel."""
    rng = np.random.default_rng(0)
    orders = pd.DataFrame(
        {
            "carrier": rng.choice(["rail", "road", "air", "sea", None], n_rows),
            "depot": rng.choice([f"depot {number}" for number in range(30)], n_rows),
            "km": rng.uniform(10, 2000, n_rows),
            "days_promised": rng.integers(1, 8, n_rows),
            "kg": np.where(rng.random(n_rows) < 0.2, np.nan, rng.lognormal(size=n_rows)),
        }
    )
    risk = orders.km / orders.days_promised / 100 + 4 * (orders.carrier == "sea")
    risk += 3 * orders.kg.isna() + rng.logistic(size=n_rows)
    orders["outcome"] = np.where(risk > 4.5, "late", "on time")
    dd.from_pandas(orders, npartitions=8).to_parquet(folder)


def add_pace(orders):
    return orders.assign(km_a_day=orders.km / orders.days_promised)


def split(orders):
    return orders.drop(columns="outcome"), orders.outcome


def main(n_rows):
    with tempfile.TemporaryDirectory() as folder:
        write_orders(folder, n_rows)
        train, test = dd.read_parquet(folder).random_split([0.8, 0.2], random_state=0)
        pipeline = make_pipeline(FunctionTransformer(add_pace), GBDTClassifier(n_estimators=40))

        # GridSearchCV picks rows by position, which a lazy table cannot do: search on a sample.
        sample = train.sample(frac=min(1.0, SAMPLE_ROWS / n_rows), random_state=0).compute()
        grid = {"gbdtclassifier__max_depth": [1, 4], "gbdtclassifier__learning_rate": [0.02, 0.2]}
        with joblib.parallel_config(backend="dask"):
            search = GridSearchCV(pipeline, grid, cv=2, n_jobs=-1, refit=False).fit(*split(sample))
        print(f"best: {search.best_params_}")

        # Both steps leave the table lazy, so only the workers read all of it.
        pipeline.set_params(**search.best_params_).fit(*split(train))
        accuracy = pipeline.score(*split(test))
        print(f"test accuracy: {accuracy:.3f}")
        return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        main(arguments.rows)
