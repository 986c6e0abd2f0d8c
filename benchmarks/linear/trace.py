"""A method's suboptimality, round by round, on a clock that stops while it is being measured."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from sklearn.callback import FitCallback

from benchmarks.harness import best_time
from benchmarks.pages import cell


class Enough(Exception):
    """Raised from inside a method to end it."""


@dataclass
class StopAt(FitCallback):
    """A callback that ends a fit at an objective or a time, without waiting for the gap."""

    objective: float
    seconds: float = np.inf

    def setup(self, estimator, context):
        self.began = time.perf_counter()

    def on_fit_task_end(self, estimator, context):
        late = time.perf_counter() - self.began > self.seconds
        return context.task_name == "round" and (
            late or context.figures["objective"] <= self.objective
        )


@dataclass
class Trace:
    seconds: list = field(default_factory=list)
    errors: list = field(default_factory=list)  # above the optimum, and relative to it

    @classmethod
    def of_fit(cls, model, X, y, optimum):
        """From a model's history. Loading the data counts towards the first round."""
        seconds, _ = best_time(lambda: model.fit(X, y), 1)
        history = model.history_
        clock = history["seconds"] + seconds - history["seconds"][-1]
        return cls(clock.tolist(), (history["primal"] / optimum - 1).tolist())

    @classmethod
    def of_method(cls, method, optimum, accuracy, cap):
        """Run `method(report)`, which after each round calls `report(lambda: its objective)`."""
        trace, began = cls(), time.perf_counter()

        def report(objective):
            nonlocal began
            paused = time.perf_counter()
            trace.seconds.append(paused - began)
            trace.errors.append(float(np.nan_to_num(objective() / optimum - 1, nan=np.inf)))
            began += time.perf_counter() - paused
            if trace.errors[-1] <= accuracy or trace.seconds[-1] > cap or trace.errors[-1] > 1e9:
                raise Enough

        with suppress(Enough):
            method(report)
        return trace

    def rounds_to(self, accuracy):
        return next((n for n, error in enumerate(self.errors, 1) if error <= accuracy), None)

    def seconds_to(self, accuracy):
        rounds = self.rounds_to(accuracy)
        return self.seconds[rounds - 1] if rounds else np.inf

    def rank(self, accuracy):
        """Lower is better: by time if it got there, and otherwise by how near it came."""
        return self.seconds_to(accuracy), min(self.errors)

    def outcome(self, accuracy):
        if self.rounds_to(accuracy):
            return cell(self.seconds_to(accuracy))
        return short_by(min(self.errors), self.seconds[-1])


def short_by(error, seconds):
    """How a fit that was stopped appears in a table."""
    return f"{cell(float(error)) if error < 100 else 'far'} off after {cell(seconds)}"
