"""Find the few variants behind a trait among far more variants than people, and plot the path.

python examples/genotype_selection.py --variants 200000 --picture path.png
"""

import argparse

import dask.array as da
import numpy as np
from dask.distributed import Client

from daskml_cocoa import LassoCV, plot

PEOPLE, CAUSAL = 300, 6


def simulate(n_variants):
    """Allele counts, made on the workers in blocks of columns, and a trait that a few decide."""
    shape, chunks = (PEOPLE, n_variants), (-1, -(-n_variants // 4))
    genotypes = da.random.default_rng(0).binomial(2, 0.3, shape, chunks=chunks).astype(np.int8)
    rng = np.random.default_rng(0)
    causal = np.sort(rng.choice(n_variants, CAUSAL, replace=False))
    effects = np.linspace(0.7, 1.5, CAUSAL) * (-1) ** np.arange(CAUSAL)
    return genotypes, genotypes[:, causal] @ effects + 0.7 * rng.normal(size=PEOPLE), causal


def main(n_variants, picture):
    genotypes, trait, causal = simulate(n_variants)
    model = LassoCV(alphas=30, eps=0.03, cv=5).fit(genotypes, trait)

    strongest = np.sort(np.argsort(-np.abs(model.coef_))[:CAUSAL])
    print(
        f"alpha {model.alpha_:.3g} keeps {np.count_nonzero(model.coef_)} of {n_variants} variants"
    )
    print(f"strongest: {strongest}\ncausal:    {causal}")

    names = [f"SNP {number}" for number in range(n_variants)]
    plot.regularization_path(model, top=CAUSAL, feature_names=names).figure.savefig(picture)
    return np.isin(causal, strongest).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=50_000)
    parser.add_argument("--picture", default="path.png")
    arguments = parser.parse_args()
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        main(arguments.variants, arguments.picture)
