"""Small, short fits treated as large, long ones are. No public setting does this."""

from contextlib import contextmanager
from unittest import mock

from daskml_cocoa.runtime.recovery import checkpoint, journal
from daskml_cocoa.trees.boosting import loading


def checkpoint_every_round(monkeypatch):
    monkeypatch.setattr(checkpoint, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_SAVE_RATIO", 0)


def snapshot_often(monkeypatch, ratio=0):
    """After each call, unless the work since the last one is under `ratio` times its cost."""
    monkeypatch.setattr(journal, "_SNAPSHOT_SECONDS", 0)
    monkeypatch.setattr(journal, "_SNAPSHOT_REBUILDS", 0)
    monkeypatch.setattr(journal, "_SNAPSHOT_RATIO", ratio)


def small_blocks_for_trees(monkeypatch):
    monkeypatch.setattr(loading, "_LEAST_BYTES", 1000)


@contextmanager
def trees_split_by_columns(wanted=True):
    """Choose the layout whatever the data's shape, and fail if no fit asked for it."""
    with mock.patch.object(loading, "is_wide", return_value=wanted) as is_wide:
        yield
    is_wide.assert_called()
