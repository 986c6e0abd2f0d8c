"""A parameter whose meaning has changed, in a model file, a pickle and a checkpoint's name."""

import copy
import io
import pickle

import numpy as np
import pytest

from daskml_cocoa import Lasso, load_model
from daskml_cocoa._migrations import VERSION, Migration
from daskml_cocoa.io import model_file
from daskml_cocoa.runtime import Checkpoint
from daskml_cocoa.runtime.recovery import checkpoint
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import table


@pytest.fixture(autouse=True)
def _two_defaults_have_changed(monkeypatch):
    for kind, change in {Lasso: ("max_iter", 77, 88), CoCoA: ("sigma", 2.0, None)}.items():
        monkeypatch.setattr(kind, "_migrations", (Migration(VERSION, *change),), raising=False)


def model(max_iter, sigma):
    return Lasso(max_iter=max_iter).fit(*table("Lasso")).set_params(solver=CoCoA(sigma=sigma))


def through_a_file(model, version):
    model.save_model(file := io.BytesIO())
    document, arrays = model_file.read(io.BytesIO(file.getvalue()))
    model_file.write(file := io.BytesIO(), document | {"version": version}, arrays)
    return load_model(io.BytesIO(file.getvalue()))


def through_a_pickle(model, version):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("daskml_cocoa._pickles.VERSION", version)
        pickled = pickle.dumps(model)
    return pickle.loads(pickled)


@pytest.mark.parametrize("stored", [through_a_file, through_a_pickle])
def test_only_the_old_value_of_an_old_version_changes(stored):
    def parameters(model):
        return model.max_iter, model.solver.sigma

    assert parameters(stored(model(77, 2.0), VERSION - 1)) == (88, None)
    assert parameters(stored(model(78, 3.0), VERSION - 1)) == (78, 3.0)
    assert parameters(stored(model(77, 2.0), VERSION)) == (77, 2.0)
    with pytest.raises(ValueError, match="Upgrade"):
        stored(model(77, 2.0), VERSION + 1)


def test_a_copy_is_not_migrated():
    original = model(77, 2.0)
    assert vars(copy.copy(original)).keys() == vars(original).keys()
    assert copy.deepcopy(original).solver.sigma == 2.0


@pytest.mark.parametrize("version", [VERSION - 1, VERSION])
def test_a_program_that_names_the_old_default_finds_only_an_old_checkpoint(
    version, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoint, "_SAVE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "VERSION", version)
        Checkpoint(tmp_path, CoCoA()).offer(None, lambda: ({"coef": np.ones(1)}, "its state"))
    old = version < VERSION
    assert Checkpoint(tmp_path, CoCoA()).load() == ({"coef": 1}, None if old else "its state")
    explicit = Checkpoint(tmp_path, CoCoA(sigma=2.0))
    assert explicit.load() == (({"coef": 1}, None) if old else None)
    explicit.finish()
    assert len(list(tmp_path.iterdir())) == (0 if old else 1)
