"""A claim frequency model: from policies in Parquet to relativities with 95% intervals.

The portfolio is simulated, so the table can be set beside the true relativities.

python examples/claim_frequency.py --folder policies
"""

import argparse
import logging
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client

from daskml_cocoa import PoissonRegressor, TableEncoder

BASE_RATE = 0.08  # claims a year
# For each rating factor, each level's share of the policies and its true relativity.
TARIFF = {
    "age": {"18-24": (0.1, 2.1), "25-34": (0.2, 1.3), "35-59": (0.5, 1.0), "60+": (0.2, 0.9)},
    "area": {"city": (0.3, 1.4), "rural": (0.2, 0.8), "town": (0.5, 1.0)},
    "fuel": {"diesel": (0.3, 1.15), "electric": (0.1, 1.0), "petrol": (0.6, 1.0)},
}


def write_policies(folder, n_policies):
    """One file for each underwriting year."""
    rng, size = np.random.default_rng(0), n_policies // 4
    folder.mkdir(parents=True, exist_ok=True)
    for year in range(2021, 2025):
        policies, rate = pd.DataFrame({"exposure": rng.uniform(0.05, 1, size)}), BASE_RATE
        for factor, levels in TARIFF.items():
            shares, relativities = np.transpose(list(levels.values()))
            drawn = rng.choice(len(levels), size, p=shares)
            policies[factor], rate = np.array(list(levels))[drawn], rate * relativities[drawn]
        policies["claims"] = rng.poisson(rate * policies.exposure)
        policies.to_parquet(folder / f"{year}.parquet")


def main(folder, n_policies=1_000_000):
    write_policies(folder, n_policies)
    policies = dd.read_parquet(folder)

    # The commonest level of each factor is its base, and has no coefficient.
    encoder = TableEncoder(drop="most_frequent")
    X = encoder.fit_transform(policies[list(TARIFF)])
    offset = np.log(policies.exposure)
    model = PoissonRegressor(alpha=0).fit(X, policies.claims, offset=offset)

    table = model.coef_table(X, policies.claims, offset=offset)
    table.index = ["base rate", *encoder.get_feature_names_out()]
    relativities = np.exp(table[["coef", "lower", "upper"]]).rename(columns={"coef": "estimate"})
    truth = {f"{f}_{level}": r for f, levels in TARIFF.items() for level, (_, r) in levels.items()}
    relativities["truth"] = pd.Series(truth | {"base rate": BASE_RATE})
    print(relativities.round(3))

    expected = model.predict(X, offset=offset).sum().compute()
    print(f"\n{policies.claims.sum().compute():,} claims, and {expected:,.0f} expected")
    return relativities


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default="policies", help="where to write the files")
    arguments = parser.parse_args()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with Client(n_workers=2, **local):
        main(arguments.folder)
