"""Files saved by earlier releases still load, and predict what they did."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from daskml_cocoa import load_model
from daskml_cocoa.io.model_file import VERSION
from tests.catalogue import ALL, CLASSIFIERS, response
from tests.fixtures.models import FOLDER


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_saved_model_predicts_what_it_did(version, name):
    model = load_model(FOLDER / f"v{version}/{name}.cocoa")
    expected = json.loads((FOLDER / f"v{version}/{name}.json").read_text())
    X = pd.DataFrame(expected["rows"])
    assert type(model).__name__ == name
    assert model.feature_names_in_.tolist() == list(X)
    assert_allclose(response(model, X), expected["response"], rtol=1e-12, atol=1e-12)
    if name in CLASSIFIERS:
        assert model.predict(X).tolist() == expected["predict"]
