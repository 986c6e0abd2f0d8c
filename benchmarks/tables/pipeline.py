"""From raw flights in Parquet to a fitted logistic pipeline.

python -m benchmarks.tables.pipeline
"""

import tempfile
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import (
    best_time,
    cluster,
    interleaved,
    run_sections,
    solver_of,
    through,
)
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import LogisticRegression, TableEncoder

C, ACCURACY, N_FILES = 0.1, 1e-4, 4
PEER, SOLVERS = "scikit-learn", ["newton-cg", "lbfgs", "liblinear"]


def flights():
    """The training and test tables, with strings as strings and the target in "late"."""
    X, y, X_test, y_test = load("flights")
    strings = dict.fromkeys(X.select_dtypes("category"), str)
    pairs = (X, y), (X_test, y_test)
    return [rows.astype(strings).assign(late=binary("flights", delay)) for rows, delay in pairs]


def write(table, folder):
    for part, rows in enumerate(np.array_split(np.arange(len(table)), N_FILES)):
        table.iloc[rows].to_parquet(Path(folder, f"{part:03}.parquet"), index=False)


def ours():
    return make_pipeline(TableEncoder(), LogisticRegression(C=C))


def theirs(**options):
    """The same features as TableEncoder's, in another order."""
    numbers = make_column_selector(dtype_include="number")
    strings = make_column_selector(dtype_exclude="number")
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (MissingIndicator(error_on_new=False), numbers),
        (OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist"), strings),
    )
    return make_pipeline(encoder, linear_model.LogisticRegression(C=C, max_iter=1000, **options))


def fit(steps, table):
    return steps.fit(table.drop(columns="late"), table.late)


def objective(model, X, y):
    loss = log_loss(y, model.predict_proba(X), normalize=False)
    return C * loss + np.square(model.coef_).sum() / 2


def fastest_setting(X, y, target):
    """The peer's quickest solver and tolerance that get as near the optimum as we promise to."""
    least, best = np.inf, None
    for solver in SOLVERS:
        for tol in 10 ** -np.arange(2, 8, 0.5):
            options = {"solver": solver, "tol": float(tol)}
            seconds, model = best_time(partial(theirs(**options)[-1].fit, X, y), 1)
            if seconds > least:
                break
            if objective(model, X, y) <= target:
                least, best = seconds, options
                break
    return best


def compare_fits():
    train, test = flights()
    features = train.drop(columns="late")
    X = theirs()[0].fit_transform(features)
    optimum = LogisticRegression(C=C, tol=1e-8).fit(X, train.late)  # as its gap certifies
    best = objective(optimum, X, train.late)
    options = fastest_setting(X, train.late, best * (1 + ACCURACY))
    with tempfile.TemporaryDirectory() as folder, cluster(current=False) as client:
        write(train, folder)
        on_dask = partial(_read_and_fit, ours, dd.read_parquet, folder)
        fits = {
            PEER: partial(_read_and_fit, partial(theirs, **options), pd.read_parquet, folder),
            "ours, from pandas": partial(_read_and_fit, ours, pd.read_parquet, folder),
            "ours, from Dask on threads": on_dask,
            "ours, from Dask on two workers": partial(through, client, on_dask),
        }
        interleaved(fits, repeats=1)  # to load code
        times, models = interleaved(fits)
    rows = []
    for name, steps in models.items():
        excess = objective(steps[-1], steps[0].transform(features), train.late) / best - 1
        loss = log_loss(test.late, steps.predict_proba(test.drop(columns="late")))
        solver = f"`{options['solver']}`" if name == PEER else solver_of(steps[-1])
        speed_up = "" if name == PEER else ratio(times[PEER], times[name])
        rows.append([name, solver, np.median(times[name]), float(excess), f"{loss:.4f}", speed_up])
    header = ["pipeline", "solver", "seconds", "above the optimum", "test log-loss", "speed-up"]
    write_table("pipeline", header, rows)


def _read_and_fit(make, read, folder):
    return fit(make(), read(folder))


if __name__ == "__main__":
    run_sections(compare_fits)
