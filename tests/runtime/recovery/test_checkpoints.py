import errno
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest

from daskml_cocoa import Lasso
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Checkpoint, Shards
from daskml_cocoa.solvers import CoCoA
from tests.disturbance import MODELS, AtRound, disturbed, lazy_data, signature
from tests.thresholds import checkpoint_every_round

X, y = lazy_data()
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(autouse=True)
def _save_every_round(monkeypatch, caplog):
    caplog.set_level("WARNING")  # an open cluster may have silenced the handler
    checkpoint_every_round(monkeypatch)


def crash():
    raise KeyboardInterrupt


def interrupted(model, at, X=X, y=y):
    with pytest.raises(KeyboardInterrupt):
        disturbed(model, X, y, {at: crash})


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        *(("threads", name) for name in ("dual", "primal", "published", "newton", "working_set")),
        ("threads", "quasi_newton"),
        *(("cluster", name) for name in ("dual", "working_set")),
        *(
            pytest.param("cluster", name, marks=pytest.mark.thorough)
            for name in ("primal", "published", "newton")
        ),
    ],
    indirect=["backend"],
)
def test_resuming_gives_the_same_model_and_history(backend, name, tmp_path):
    twin = MODELS[name]().fit(X, y)
    rounds = len(twin.history_["primal"])
    at = min(rounds, 6)
    interrupted(MODELS[name]().set_params(checkpoint_dir=tmp_path), at)
    counter = AtRound({})
    resumed = MODELS[name]().set_params(checkpoint_dir=tmp_path).set_callbacks(counter).fit(X, y)
    assert signature(resumed) == signature(twin)
    np.testing.assert_array_equal(resumed.history_["primal"], twin.history_["primal"])
    assert counter.rounds == rounds - (at - 1) + 1  # the end of the fit is reported too
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["strads", "parameter_server"])
def test_scheduled_solvers_resume_where_they_were(solver, tmp_path, caplog):
    def model(**settings):
        return Lasso(0.001, solver=solver, tol=0, max_iter=4, random_state=0, **settings)

    linked = X + X[:, :1]  # so that no round is the last for want of progress
    twin = model().fit(linked, y).history_["primal"]
    interrupted(model(checkpoint_dir=tmp_path), 3, linked)
    resumed = model(checkpoint_dir=tmp_path).fit(linked, y).history_["primal"]
    assert "Resuming" in caplog.text
    np.testing.assert_array_equal(resumed[:2], twin[:2])
    assert resumed[-1] < resumed[1]
    # The servers' table is not saved, so only STRADS promises to repeat to the last bit.
    np.testing.assert_allclose(resumed, twin, 0 if solver == "strads" else 0.05)


def test_cross_validation_resumes_between_folds(tmp_path, monkeypatch, caplog):
    twin = MODELS["folds"]().fit(X, y)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(
            "daskml_cocoa.estimators.progress.Reporter.show",
            lambda _, figures: figures.get("fold") == 2 and crash(),
        )
        MODELS["folds"]().set_params(checkpoint_dir=tmp_path).fit(X, y)
    resumed = MODELS["folds"]().set_params(checkpoint_dir=tmp_path).fit(X, y)
    assert "Resuming" in caplog.text
    assert signature(resumed) == signature(twin)
    np.testing.assert_array_equal(resumed.mse_path_, twin.mse_path_)
    assert not list(tmp_path.iterdir())


def test_a_killed_client_resumes(tmp_path, caplog):
    script = f"""
import os, signal
from daskml_cocoa.runtime.recovery import checkpoint
from tests.disturbance import MODELS, disturbed, lazy_data
checkpoint._SAVE_SECONDS = checkpoint._SAVE_RATIO = 0
model = MODELS["dual"]().set_params(checkpoint_dir={str(tmp_path)!r})
disturbed(model, *lazy_data(), {{7: lambda: os.kill(os.getpid(), signal.SIGKILL)}})
"""
    killed = subprocess.run([sys.executable, "-c", script], cwd=FIXTURES.parents[1], check=False)
    assert killed.returncode == -signal.SIGKILL
    resumed = MODELS["dual"]().set_params(checkpoint_dir=os.fspath(tmp_path)).fit(X, y)
    assert "Resuming" in caplog.text
    assert signature(resumed) == signature(MODELS["dual"]().fit(X, y))


def test_fits_share_a_folder_and_resume_only_their_own(tmp_path, caplog):
    def model(**changes):
        return MODELS["dual"]().set_params(checkpoint_dir=tmp_path, **changes)

    interrupted(model(), 4)
    for changes in ({"C": 0.03}, {"solver__n_blocks": 4}, {"random_state": 1}):
        model(**changes).fit(X, y)
    model().fit(X, 1 - y)
    model().fit(X, y, sample_weight=1 + y)
    assert "Resuming" not in caplog.text
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("step", [9, pytest.param(1, marks=pytest.mark.thorough)])
def test_a_flipped_byte_is_refused_by_name_unless_nothing_reads_it(step, tmp_path):
    def remember(shard):
        shard.state = {"sums": shard.block.X.sum(axis=1)}

    def resume():
        fit = Checkpoint(tmp_path, "a fit")
        resumed = fit.load()
        fit.restore(shards)
        return repr((resumed, shards.round, shards.peek(lambda shard: shard.state)))

    with Dataset(np.arange(4.0).reshape(2, 2)) as data, Shards(data.row_blocks(2), 0, 1) as shards:
        shards.map(remember)
        saving = Checkpoint(tmp_path, "a fit")
        saving.offer(shards, lambda: ({"coef": np.arange(2)}, {"step": 4}))
        (saved,) = tmp_path.iterdir()
        whole, expected, refused = saved.read_bytes(), resume(), []
        for position in range(0, len(whole), step):
            damaged = bytearray(whole)
            damaged[position] ^= 0xFF if position % 2 else 1 << position // 2 % 8
            saved.write_bytes(damaged)
            try:
                assert resume() == expected
            except ValueError as error:
                refused.append(str(error))
    assert len(refused) > len(whole) / step / 2
    assert not [each for each in refused if str(saved) not in each or "Delete it" not in each]


@pytest.mark.parametrize(
    ("backend", "name"), [("threads", "trees"), ("cluster", "working_set")], indirect=["backend"]
)
def test_a_full_disk_costs_a_warning_and_not_the_fit(backend, name, tmp_path, monkeypatch, caplog):
    class Filling(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data)

    def model():
        return MODELS[name]().set_params(checkpoint_dir=tmp_path)

    interrupted(model(), 2)
    (saved,) = tmp_path.iterdir()
    kept = saved.read_bytes()
    with zipfile.ZipFile(saved) as archive:  # on a cluster, it ends in the first block's state
        states = [entry for entry in archive.infolist() if entry.filename.startswith("shard/")]
        room = states[0].header_offset if states else len(kept) // 2
    monkeypatch.setattr(
        "builtins.open",
        lambda path, mode="r", *args, **options: (Filling if mode == "xb" else io.open)(
            path, mode, *args, **options
        ),
    )

    def earlier_file_is_kept():
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [kept]

    with pytest.warns(RuntimeWarning, match=f"{re.escape(str(saved))}.*No space") as caught:
        resumed = disturbed(model(), X, y, {2: earlier_file_is_kept})
    assert len(caught) == 1
    assert signature(resumed) == signature(MODELS[name]().fit(X, y))
    assert "Rebuilding" not in caplog.text


@pytest.mark.parametrize("moment", ["load", "save"])
def test_an_equal_fit_may_end_at_any_moment(moment, tmp_path, monkeypatch):
    def model():
        return MODELS["dual"]().set_params(checkpoint_dir=tmp_path)

    owner, name = (Checkpoint, "restore") if moment == "load" else (Shards, "save")
    original, others = getattr(owner, name), []

    def after_the_other_fit(*args):
        monkeypatch.setattr(owner, name, original)
        others.append(model().fit(X, y))
        return original(*args)

    interrupted(model(), 3)
    monkeypatch.setattr(owner, name, after_the_other_fit)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        first = model().fit(X, y)
    assert signature(first) == signature(*others) == signature(MODELS["dual"]().fit(X, y))
    assert not list(tmp_path.iterdir())


def test_no_file_is_open_when_it_is_replaced_or_removed(tmp_path, monkeypatch, caplog):
    """Windows refuses both."""
    touched = []

    def strictly(action):
        def act(*paths):
            opened = {Path(file.path) for file in psutil.Process().open_files()}
            assert not opened & {Path(path).resolve() for path in paths}
            touched.append(action.__name__)
            return action(*paths)

        return act

    model = MODELS["dual"]().set_params(checkpoint_dir=tmp_path)
    interrupted(model, 3)
    monkeypatch.setattr(os, "replace", strictly(os.replace))
    monkeypatch.setattr(os, "remove", strictly(os.remove))
    MODELS["dual"]().set_params(checkpoint_dir=tmp_path).fit(X, y)
    assert "Resuming" in caplog.text
    assert set(touched) == {"replace", "remove"}


def test_a_checkpoint_is_for_its_owner_alone(tmp_path):
    interrupted(MODELS["dual"]().set_params(checkpoint_dir=tmp_path / "new/folder"), 3)
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "new/folder").iterdir()] == [0o600]


@pytest.mark.parametrize("protocol", ["memory", "file"])
@pytest.mark.parametrize("name", ["dual", "trees"])
def test_a_fit_resumes_from_a_url(name, protocol, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    url = f"{protocol}://{tmp_path}/fits"
    store, folder = fsspec.url_to_fs(url)
    interrupted(MODELS[name]().set_params(checkpoint_dir=url), 3)
    assert len(store.ls(folder)) == 1
    resumed = MODELS[name]().set_params(checkpoint_dir=url).fit(X, y)
    assert f"Resuming from {url}" in caplog.text
    assert signature(resumed) == signature(MODELS[name]().fit(X, y))
    assert not store.find(folder)
    assert os.listdir() == ["fits"] * (protocol == "file")


@pytest.mark.parametrize("name", ["dual", "trees", "folds"])
@pytest.mark.parametrize("place", ["file", "file/below", "read-only", "unknown://bucket"])
def test_a_folder_that_cannot_hold_a_checkpoint_is_refused_before_the_first_round(
    name, place, tmp_path, monkeypatch
):
    def refusing(path, flags, *args, **options):  # as root may write in any folder
        if "read-only" in os.fspath(path):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
        return open_file(path, flags, *args, **options)

    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    open_file, counter = os.open, AtRound({})
    monkeypatch.setattr(os, "open", refusing)
    with pytest.raises(ValueError, match=f"checkpoint_dir='{place}' cannot hold"):
        MODELS[name]().set_params(checkpoint_dir=place).set_callbacks(counter).fit(X, y)
    assert counter.rounds <= 1  # the end of the fit is reported too


def test_a_folder_that_is_removed_during_a_fit_is_made_again(tmp_path):
    model = MODELS["dual"]().set_params(checkpoint_dir=tmp_path / "fits")
    with pytest.raises(KeyboardInterrupt):
        disturbed(model, X, y, {2: lambda: shutil.rmtree(tmp_path / "fits"), 4: crash})
    assert len(list((tmp_path / "fits").iterdir())) == 1


def fixture_fit(folder):
    """The fit whose format 1 checkpoint is kept. Its data is exact on every machine."""
    rows = (np.arange(240.0).reshape(40, 6) ** 2 % 17) / 8
    return Lasso(0.01, solver=CoCoA(n_blocks=3), checkpoint_dir=folder), rows, rows[:, :3].sum(1)


def test_a_later_release_starts_from_the_model_in_a_format_1_checkpoint(tmp_path):
    (kept,) = FIXTURES.glob("*.checkpoint.npz")
    shutil.copy(kept, tmp_path)
    model, rows, target = fixture_fit(tmp_path)
    model.fit(rows, target)
    cold = fixture_fit(None)[0].fit(rows, target)
    assert model.history_["primal"][0] < cold.history_["primal"][0] / 2
    np.testing.assert_allclose(model.coef_, cold.coef_, atol=1e-2)
    assert not list(tmp_path.iterdir())
