"""A fit's progress on disk, so that running the same script again resumes it."""

import hashlib
import os
import shutil
import time
import warnings
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, NamedTuple

from daskml_cocoa._files import replacing
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.cluster.connection import logger
from daskml_cocoa.runtime.shards import Shards

from . import snapshot
from .records import from_arrays, to_arrays

FORMAT = 1
# The first save comes after this long, and later ones so that they take under 1/40 of the time.
_SAVE_SECONDS = 2.0
_SAVE_RATIO = 40


class Resumed(NamedTuple):
    """`model` opens in every release. `state` is a record, or None if another release wrote it."""

    model: dict[str, Array]
    state: Any


class Checkpoint:
    """One fit's file in a folder, named by a fingerprint of its data and parameters."""

    def __init__(self, folder: str | os.PathLike[str], fingerprint: str) -> None:
        name = hashlib.sha256(fingerprint.encode()).hexdigest()[:32]
        self.path = Path(folder).expanduser() / f"{name}.checkpoint.npz"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._due = time.monotonic() + _SAVE_SECONDS
        self._loaded: IO[bytes] | None = None
        self._failing = False

    def load(self) -> Resumed | None:
        """What an unfinished fit left. If it has a `state`, call `restore` too."""
        # The fit works from a copy. An equal fit may replace or remove the file at any time, and
        # Windows would let nobody do either while it was open.
        self._loaded = copy = snapshot.spool()
        weakref.finalize(self, copy.close)
        try:
            with self.path.open("rb") as file:
                shutil.copyfileobj(file, copy)
        except FileNotFoundError:
            return None
        try:
            snapshot.verify(copy)
            header = snapshot.read(copy, "header/")
            if header["format"] > FORMAT:
                raise ValueError(f"its format {header['format']} is newer than this release's")
            same_release = header["release"] == version("daskml-cocoa")
            state = from_arrays(snapshot.read(copy, "state/")) if same_release else None
            resumed = Resumed(snapshot.read(copy, "model/"), state)
        except (ValueError, KeyError) as error:
            raise ValueError(
                f"Cannot resume from {self.path}: {error}. Delete it to start afresh."
            ) from error
        logger.warning("Resuming from %s.", self.path)
        return resumed

    def restore(self, shards: Shards | None) -> None:
        """Put the saved state back beside the blocks, after their `prepare` calls."""
        assert self._loaded is not None, "load comes first"
        if shards is not None:
            shards.load(self._loaded)

    def offer(
        self,
        shards: Shards | None,
        contents: Callable[[], tuple[Mapping[str, Any], Any]],
    ) -> None:
        """Save the shards, if given, and `model, state = contents()`, if it is time to."""
        began = time.monotonic()
        if began < self._due:
            return
        model, state = contents()
        header = {"format": FORMAT, "release": version("daskml-cocoa")}
        sections = {"header": header, "model": model, "state": to_arrays(state)}
        arrays = {f"{s}/{name}": v for s, part in sections.items() for name, v in part.items()}
        try:
            with replacing(self.path, self.path.stem) as file:
                if shards is None:
                    snapshot.write(file, (), arrays)
                else:
                    shards.save(file, arrays)
            self._failing = False
        except OSError as error:
            # An equal fit that ends removes this one's half-written file.
            if not (isinstance(error, FileNotFoundError) and self.path.parent.is_dir()):
                self._warn(error)
        now = time.monotonic()
        self._due = now + max(_SAVE_SECONDS, _SAVE_RATIO * (now - began))

    def finish(self) -> None:
        """Remove the file, and any half-written one that a killed client left."""
        for path in (self.path, *self.path.parent.glob(f"{self.path.stem}.*.partial")):
            with suppress(FileNotFoundError, PermissionError):  # an equal fit has it open
                path.unlink()

    def _warn(self, error: OSError) -> None:
        if not self._failing:
            warnings.warn(
                f"Cannot save the checkpoint {self.path}: {error}. The fit goes on, and will try "
                "again. Any earlier checkpoint is kept.",
                RuntimeWarning,
                stacklevel=3,
            )
        self._failing = True
