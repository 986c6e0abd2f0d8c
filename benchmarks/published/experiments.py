"""The experiments of CoCoA's paper, on glosses in 8 blocks.

python -m benchmarks.published.experiments [NAME]

Each draws suboptimality against time and against rounds into docs/benchmarks/figures.
"""

import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks import harness
from benchmarks.harness import run_sections
from benchmarks.linear.problems import problems
from benchmarks.linear.trace import StopAt, Trace
from benchmarks.pages import write_table
from benchmarks.published.baselines import BASELINES
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.solvers import CoCoA

FIGURES = Path(__file__).parents[2] / "docs/benchmarks/figures"
BLOCKS, ACCURACY, FLOOR = 8, 1e-3, 1e-4
TRIAL_SECONDS, FINALISTS, CAP_SECONDS, CAP_ROUNDS = 1.5, 2, 8, 60


class Bench:
    """A problem, with its data on the workers both by rows and by columns."""

    def __init__(self, client, name):
        (self.problem,) = problems(name)
        X, y = self.problem.data
        self.X = [harness.persist(client, X), harness.persist(client, X.tocsc(), axis=1)]
        self.y = harness.persist(client, y)
        self.lasso = self.problem.model == "lasso"
        self.title = "Lasso" if self.lasso else "hinge SVM"
        self.trace(self.problem.ours(max_iter=2))  # loads the kernels

    def trace(self, model, **settings):
        form, optimum = "primal" if self.lasso else "dual", self.problem.optimum
        model.set_params(solver=CoCoA(form, BLOCKS, **settings))
        model.set_callbacks(StopAt(optimum * (1 + FLOOR)))  # where the plots end
        return Trace.of_fit(model, self.X[self.lasso], self.y, optimum)

    def cocoa(self, **settings):
        return self.trace(self.problem.ours(tol=FLOOR, max_iter=CAP_ROUNDS), **settings)

    def baseline(self, method, by_columns, settings, accuracy, cap):
        task = "regression" if self.lasso else "classification"

        def run(report):
            with Dataset(self.X[by_columns], self.y, task=task) as data:
                cut = data.column_blocks if by_columns else data.row_blocks
                with Shards(cut(BLOCKS)) as shards:
                    method(shards, self.problem, report, **settings)

        return Trace.of_method(run, self.problem.optimum, accuracy, cap)


def _rank(trace):
    return trace.rank(ACCURACY)


def _steadied(trace, run_again):
    """The best of three runs, for a method that gets there."""
    return min(trace, run_again(), run_again(), key=_rank) if trace.rounds_to(ACCURACY) else trace


def baselines(bench):
    """The settings of a grid that do best in a short trial each get a full run, and one is kept."""
    traces = {"CoCoA": _steadied(bench.cocoa(), bench.cocoa)}
    for name, (method, by_columns, grid) in BASELINES[bench.problem.model].items():
        run = partial(bench.baseline, method, by_columns)
        run(grid[0], ACCURACY, 0)  # loads the kernels
        ranked = sorted(grid, key=lambda each: _rank(run(each, ACCURACY, TRIAL_SECONDS)))
        finals = [(run(each, FLOOR, CAP_SECONDS), each) for each in ranked[:FINALISTS]]
        trace, best = min(finals, key=lambda final: _rank(final[0]))
        traces[name] = _steadied(trace, partial(run, best, FLOOR, CAP_SECONDS))
        print(f"{bench.title}, {name}: {best}", flush=True)
    return traces


def aggregation(bench):
    return {
        "damped (the default)": bench.cocoa(),
        "as published, adding": bench.cocoa(damping=None),
        "as published, averaging": bench.cocoa(gamma=1 / BLOCKS),
    }


def draw(name, panels):
    """A row for each problem, with time on the left and rounds on the right."""
    figure, rows = plt.subplots(len(panels), 2, figsize=(9, 3 * len(panels)), sharey=True)
    for (timed, counted), (title, traces) in zip(np.atleast_2d(rows), panels.items(), strict=True):
        for trace in traces.values():
            errors = np.minimum.accumulate(np.maximum(trace.errors, FLOOR / 2))
            timed.semilogy(trace.seconds, errors)
            counted.semilogy(np.arange(1, len(errors) + 1), errors)
        timed.set(xlabel="seconds", ylabel=f"{title}\nrelative suboptimality", ylim=(FLOOR, 2))
        timed.set_xlim(left=0)
        counted.set(xlabel="rounds", xlim=(0, CAP_ROUNDS))
        counted.legend(list(traces), loc="center left", bbox_to_anchor=(1, 0.5))
    FIGURES.mkdir(exist_ok=True)
    figure.tight_layout()
    figure.savefig(FIGURES / f"{name}.png", dpi=100)


def report_on(experiment, benches):
    """Draw the experiment's figure, and return its table."""
    panels = {bench.title: experiment(bench) for bench in benches}
    draw(experiment.__name__, panels)
    rows = [
        (title, label, trace.outcome(ACCURACY), trace.rounds_to(ACCURACY))
        for title, traces in panels.items()
        for label, trace in traces.items()
    ]
    method = "method" if experiment is baselines else "CoCoA"
    return ("model", method, "seconds to 1e-3", "rounds"), rows


def main():
    warnings.simplefilter("ignore")
    with harness.cluster() as client:
        benches = [Bench(client, name) for name in ("lasso, glosses", "hinge, glosses")]
        run_sections(
            aggregation=lambda: write_table("aggregation", *report_on(aggregation, benches)),
            baselines=lambda: write_table("baselines", *report_on(baselines, benches)),
        )


if __name__ == "__main__":
    main()
