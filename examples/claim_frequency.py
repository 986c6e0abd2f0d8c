"""A pricing study: from motor policies in Parquet to relativities, their plots and a lift chart.

The portfolio is simulated, so the estimates can be set beside the truth. Each customer has a policy
for up to four years and a risk that no column explains, so the errors are clustered by customer.

python examples/claim_frequency.py --folder study
"""

import argparse
import logging
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dask.distributed import Client
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    GammaRegressor,
    TableEncoder,
    TweedieRegressorCV,
    coef_table,
    evaluate,
    plot,
)

COLUMNS = ["age", "area", "fuel", "garage", "car_age"]
BASES = {"area": "town", "fuel": "petrol"}
# True relativities, by the names of the encoder's features.
FREQUENCY = {"area_city": 1.4, "area_rural": 0.8, "fuel_diesel": 1.15, "fuel_electric": 1.0}
FREQUENCY |= {"garage": 0.7, "car_age": 0.98}
SEVERITY = {"area_city": 0.9, "area_rural": 1.2, "fuel_diesel": 1.0, "fuel_electric": 1.5}
SEVERITY |= {"garage": 1.0, "car_age": 0.95}


def write_policies(folder, n_customers):
    """One file for each underwriting year."""
    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "customer": [f"C{number:07}" for number in range(n_customers)],
            "age": 18 + rng.beta(1.6, 2.4, n_customers) * 68 // 1,
            "area": rng.choice(["city", "rural", "town"], n_customers, p=[0.3, 0.2, 0.5]),
            "fuel": rng.choice(["diesel", "electric", "petrol"], n_customers, p=[0.3, 0.1, 0.6]),
            "garage": rng.binomial(1, 0.35, n_customers),
            "car_age": rng.integers(0, 15, n_customers),
        }
    )
    risk = rng.gamma(0.5, 2, n_customers)
    folder.mkdir(parents=True, exist_ok=True)
    for year in range(4):
        table = customers.assign(age=customers.age + year, car_age=customers.car_age + year)
        features = pd.get_dummies(table[COLUMNS], dtype=float)
        rate, size = (
            np.exp(features[list(truth)] @ np.log(list(truth.values())))
            for truth in (FREQUENCY, SEVERITY)
        )
        by_age = 1 + 1.5 * np.exp((18 - table.age) / 6) + ((table.age - 50) / 45) ** 2
        table["exposure"] = rng.uniform(0.05, 1, n_customers)
        table["claims"] = rng.poisson(0.3 * risk * by_age * rate * table.exposure)
        table["cost"] = rng.gamma(2 * table.claims, 1000 * size)
        table.to_parquet(folder / f"{2021 + year}.parquet")


def relativities(table, truth):
    found = np.exp(table.loc[list(truth), ["coef", "lower", "upper"]])
    return found.rename(columns={"coef": "estimate"}).assign(truth=truth)


def fit_frequency(policies, folder):
    """Claims a year, with a smooth effect of age and a cross-validated penalty."""
    X, y = policies[COLUMNS], policies.claims
    offset, groups = np.log(policies.exposure), policies.customer
    model = make_pipeline(
        TableEncoder(splines={"age": 6}, drop=BASES), TweedieRegressorCV(power=1, cv=5)
    )
    model.fit(X, y, tweedieregressorcv__offset=offset, tweedieregressorcv__groups=groups)

    clustered = {"offset": offset, "cov": "cluster", "groups": groups}
    table = coef_table(model, X, y, **clustered)
    print(f"Frequency, at alpha = {model[-1].alpha_:.1e}, with AIC {table.attrs['aic']:,.0f}")
    print(relativities(table, FREQUENCY).round(3))
    plot.effects(model, X, y, **clustered)
    plt.savefig(folder / "effects.png")
    return model, relativities(table, FREQUENCY)


def fit_severity(policies):
    """The mean cost of a claim. The mean of three claims has a third of the variance of one."""
    claimed = policies[policies.claims > 0]
    X, y, weight = claimed[COLUMNS], claimed.cost / claimed.claims, claimed.claims
    model = make_pipeline(TableEncoder(drop=BASES), GammaRegressor(alpha=0))
    model.fit(X, y, gammaregressor__sample_weight=weight)

    table = coef_table(
        model, X, y, weight, cov="cluster", groups=claimed.customer, weight_type="precision"
    )
    print(f"\nSeverity, with a dispersion of {table.attrs['dispersion']:.2f}")
    print(relativities(table, SEVERITY).round(3))
    return model, relativities(table, SEVERITY)


def main(folder, n_customers=250_000):
    write_policies(folder / "policies", n_customers)
    *earlier, last = sorted((folder / "policies").glob("*.parquet"))
    policies, held_out = dd.read_parquet(earlier), dd.read_parquet(last)
    frequency, frequencies = fit_frequency(policies, folder)
    severity, severities = fit_severity(policies)

    X, offset = held_out[COLUMNS], np.log(held_out.exposure)
    plot.evaluation(evaluate(frequency, X, held_out.claims, offset=offset))
    plt.savefig(folder / "lift.png")
    premiums = frequency.predict(X, offset=offset) * severity.predict(X)
    expected, paid = premiums.sum().compute(), held_out.cost.sum().compute()
    print(
        f"\nThe last year's claims cost {paid:,.0f}, and the two models expected {expected:,.0f}."
    )
    return frequencies, severities, expected / paid


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default="study", help="where to write the files")
    arguments = parser.parse_args()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with Client(n_workers=2, **local):
        main(arguments.folder)
