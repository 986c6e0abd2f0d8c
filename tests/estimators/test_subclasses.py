"""Users' subclasses may add parameters and drop them."""

import inspect

import pytest
from sklearn.base import clone

import daskml_cocoa
from daskml_cocoa.estimators.stored import ESTIMATORS


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_subclass_adds_one_parameter_and_drops_the_rest(name):
    parent = getattr(daskml_cocoa, name)
    others = {"TableEncoder": {"drop": "first"}, "CalibratedClassifier": {"estimator": None}}
    kept = others.get(name, {"verbose": True})

    class Child(parent):
        def __init__(self, extra=1):
            super().__init__(**kept)
            self.extra = extra

    child = clone(Child(extra=2))
    defaults = {key: each.default for key, each in inspect.signature(parent).parameters.items()}
    assert child.get_params() == {"extra": 2}
    assert vars(child) == defaults | kept | {"extra": 2}
