"""`TableEncoder.fit_transform` on one kind of column at a time, against scikit-learn.

python -m benchmarks.tables.encoding
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

from benchmarks.harness import interleaved, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import load
from daskml_cocoa import TableEncoder

N_ROWS, N_KNOTS = 1_000_000, 8


def one_hot(**options):
    return OneHotEncoder(min_frequency=10, handle_unknown="infrequent_if_exist", **options)


def hashed(table):
    return HashingVectorizer(n_features=2**18, ngram_range=(1, 2), alternate_sign=False).transform(
        table.note
    )


def dated(table):
    when = pd.to_datetime(table.when, format="ISO8601")
    parts = {"month": when.dt.month, "weekday": when.dt.weekday, "hour": when.dt.hour}
    steps = make_column_transformer((StandardScaler(), ["trend"]), (one_hot(), list(parts)))
    return steps.fit_transform(pd.DataFrame({"trend": when.astype("int64"), **parts}))


def smooth(table):
    splines = SplineTransformer(N_KNOTS, knots="quantile", include_bias=False, sparse_output=True)
    steps = make_column_transformer((splines, ["age", "power"]), remainder=one_hot(drop="first"))
    return steps.fit_transform(table)


def cases(n_rows):
    """For each: its name, the table, the encoder's parameters and the peer."""
    rng, texts = np.random.default_rng(0), load("texts")[0][:n_rows]
    yield "free text", pd.DataFrame({"note": texts}), {"text": "note"}, hashed
    accented = [text.replace("e", "\xe9") for text in texts]
    yield "free text with accents", pd.DataFrame({"note": accented}), {"text": "note"}, hashed
    for name, unit, span in ("days", "D", 3650), ("timestamps", "s", 10**8):
        when = np.datetime64("2020-01-01") + rng.integers(span, size=n_rows).astype(f"m8[{unit}]")
        yield f"{name} as text", pd.DataFrame({"when": when.astype(str)}), {}, dated
    words = np.unique(["".join(row) for row in rng.choice(list("abcdefghij"), (100_000, 9))])
    levels = pd.DataFrame({"town": words[(len(words) ** rng.random(n_rows)).astype(int)]})
    yield (
        "many levels",
        levels,
        {},
        lambda table: one_hot(max_categories=10_000).fit_transform(table),
    )
    policies = pd.DataFrame({"age": rng.gamma(9, 5, n_rows), "power": rng.normal(90, 20, n_rows)})
    for n in (2, 6, 20, 100):
        policies[f"class_{n}"] = pd.Categorical.from_codes(rng.integers(n, size=n_rows), words[:n])
    splines = dict.fromkeys(["age", "power"], N_KNOTS)
    yield "categories and splines", policies, {"splines": splines, "drop": "first"}, smooth


def compare(n_rows=N_ROWS):
    rows = []
    for name, table, parameters, peer in cases(n_rows):
        ours = TableEncoder(**parameters).fit_transform
        ours(table[:1000])  # which loads the kernels
        times, found = interleaved({"ours": partial(ours, table), "peer": partial(peer, table)})
        widths = [found[each].shape[1] for each in ("ours", "peer")]
        seconds = [np.median(times[each]) for each in ("ours", "peer")]
        rows.append([name, len(table), *widths, *seconds, ratio(times["peer"], times["ours"])])
    header = ["columns", "rows", "features", "the peer's", "seconds", "the peer's seconds"]
    write_table("encoding", [*header, "speed-up"], rows)


if __name__ == "__main__":
    run_sections(compare)
