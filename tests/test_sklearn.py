"""What we assume about scikit-learn's private parts. If one of these fails, it has changed."""

from numbers import Real
from typing import ClassVar

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.callback import CallbackSupportMixin

from daskml_cocoa import _sklearn
from daskml_cocoa._sklearn import Hidden, Interval, SparseCoefMixin, StrOptions
from tests.estimators.test_progress import Recorder


class Toy(CallbackSupportMixin, SparseCoefMixin, BaseEstimator):
    _parameter_constraints: ClassVar = {
        "size": [
            Interval(Real, 0, 1, closed="left"),
            StrOptions({"auto"}),
            Hidden(StrOptions({"old"})),
        ]
    }

    def __init__(self, size=0):
        self.size = size

    def fit(self, X, y, sample_weight=None):
        self.coef_ = np.eye(2)
        return self


def test_constraints_refuse_by_name_and_do_not_list_hidden_options():
    for estimator in (Toy(0), Toy("auto"), Toy("old"), BaseEstimator()):
        _sklearn.check_parameters(estimator)
    for size in (1, "other"):
        with pytest.raises(ValueError, match=r"'size' parameter of Toy.*auto") as refusal:
            _sklearn.check_parameters(Toy(size))
        assert "old" not in str(refusal.value)


def test_the_mixin_changes_the_form_of_coef_alone():
    model = Toy().fit(None, None)
    assert sp.issparse(model.sparsify().coef_)
    np.testing.assert_array_equal(model.densify().coef_, np.eye(2))


def test_callbacks_are_set_up_and_torn_down_even_if_the_fit_fails():
    model, recorder = Toy(), Recorder()
    assert not _sklearn.has_callbacks(model)
    assert _sklearn.has_callbacks(model.set_callbacks(recorder))
    with pytest.raises(KeyError), _sklearn.callback_context(model, 3) as context:
        raise KeyError
    assert context.max_subtasks == 3
    assert recorder.events == ["setup", "teardown"]


def test_the_output_container_is_cloned_and_overrules_the_global_one():
    model = Toy()
    with config_context(transform_output="pandas"):
        assert _sklearn.output_container(model) == "pandas"
        _sklearn.set_output(model, "default")
        assert _sklearn.output_container(clone(model)) == "default"


def test_all_that_scikit_learn_puts_on_an_estimator_is_known_as_bookkeeping():
    with config_context(enable_metadata_routing=True):
        model = Toy().set_fit_request(sample_weight=True).set_callbacks(Recorder())
    with _sklearn.callback_context(model.fit(None, None), 1):
        own = {name for name in vars(model) if not _sklearn.is_bookkeeping(name)}
        assert len(vars(model)) > len(own)
    assert own == {"size", "coef_"}
