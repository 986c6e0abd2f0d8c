"""Data and comparisons that the tests of boosted trees share."""

from dataclasses import fields

import numpy as np
import pandas as pd


def table(n_rows=1500, n_features=6, seed=0, missing=0.1, decimals=1):
    """Float32 features with zeros, gaps and by default few distinct values, and a real target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).round(decimals).astype(np.float32)
    X[rng.random(X.shape) < 0.3] = 0
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, -1] + 0.3 * rng.normal(size=n_rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def frame(n_rows=1500, seed=0):
    """Numeric columns and one of strings, all with gaps."""
    X, y = table(n_rows, 4, seed)
    rng = np.random.default_rng(seed + 1)
    df = pd.DataFrame(X, columns=list("abcd"))
    df["city"] = rng.choice(np.array([*"pqrstuvw", None]), n_rows)
    return df, y + 2 * df.city.isin(["q", "t", "w"]).to_numpy() - df.city.isna().to_numpy()


def labels(y, n_classes=2):
    return np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes))


def assert_same_forest(one, other):
    for field in fields(one._forest):
        mine, theirs = (getattr(model._forest, field.name) for model in (one, other))
        np.testing.assert_array_equal(mine, theirs, err_msg=field.name)
