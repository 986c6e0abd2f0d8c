"""The length of a step. A trial costs an evaluation of the loss, but no pass over X."""

from collections.abc import Callable

import numpy as np

from daskml_cocoa._typing import Array

# As shares of the first slope: a trial this flat is taken, and from this one the secant's zero is.
_FLAT, _NEAR = 0.05, 0.4
_MOST_TRIALS = 40


def step_length(
    slope_at: Callable[[Array], Array], first: Array, at_one: Array, most: float
) -> Array:
    """Near each objective's minimum up to `most`, given its slopes at 0 and 1. It is convex."""
    low, falling = np.zeros_like(first), first
    high, rising = np.full_like(first, np.inf), np.full_like(first, np.inf)
    trial, slope = np.ones_like(first), at_one
    lengths, found = np.zeros_like(first), ~(first < 0)
    with np.errstate(all="ignore"):  # a trial may overflow, and then counts as too far
        for attempt in range(_MOST_TRIALS):
            short = slope < 0
            onward = trial + (trial - low) * np.fmin(np.abs(slope / (falling - slope)), 8)
            low, falling = np.where(short, trial, low), np.where(short, slope, falling)
            high, rising = np.where(short, high, trial), np.where(short, rising, slope)
            share = np.nan_to_num(falling / (falling - rising))
            secant = np.fmin(np.where(high < np.inf, low + share * (high - low), onward), most)

            steepness = np.abs(slope / first)
            # Only a step of `most` sets coefficients to zero, which is worth a small overshoot.
            taken = (steepness <= _FLAT) | ((trial == most) & (short | (steepness <= _NEAR)))
            lengths = np.where(found, lengths, np.where(taken, trial, secant))
            found |= taken | (steepness <= _NEAR)
            if found.all():
                return lengths
            # The secant creeps where the slope bends sharply, so every other trial bisects.
            share = np.clip(share, 0.02, 0.9) if attempt % 2 == 0 else np.where(low > 0, 0.5, 0.1)
            trial = np.where(high < np.inf, low + share * (high - low), secant)
            trial = np.where(found, lengths, trial)
            slope = slope_at(trial)
    return np.where(found, lengths, low)
