"""A fit's progress in a file, so that running the same script again resumes it."""

import hashlib
import logging
import posixpath
import shutil
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, NamedTuple, Protocol

from numpy.typing import ArrayLike

from daskml_cocoa._files import Location, as_os_errors, is_s3, locate, replacing_in, shown, spool
from daskml_cocoa._migrations import VERSION
from daskml_cocoa._typing import Array
from daskml_cocoa._version import __version__

from . import snapshot
from .fingerprint import fingerprint
from .records import from_arrays, to_arrays

logger = logging.getLogger("daskml_cocoa")

# The first save comes after this long, and later ones so that they take under 1/40 of the time.
_SAVE_SECONDS = 2.0
_SAVE_RATIO = 40
_SUFFIX = ".checkpoint.npz"


class Saveable(Protocol):
    """What a checkpoint needs of `Shards`."""

    def save(self, file: IO[bytes], arrays: Mapping[str, ArrayLike]) -> None: ...

    def load(self, file: IO[bytes]) -> None: ...


class UnusableFolder(ValueError, OSError):
    """`checkpoint_dir` cannot hold a checkpoint: a bad argument, and a failure of the system."""


class Resumed(NamedTuple):
    """`model` opens in every release. `state` is a record, or None if another release wrote it."""

    model: dict[str, Array]
    state: object


class Checkpoint:
    """One fit's file in a folder or store, which is refused at once if it cannot be written.

    `identity` is all that decides the model, such as the estimator and a hash of its data.
    """

    def __init__(self, folder: Location, identity: object) -> None:
        self._given = shown(folder)
        self._names = {
            stored: hashlib.sha256(fingerprint(identity, stored).encode()).hexdigest()[:32]
            for stored in range(VERSION, 0, -1)
        }
        self._own = [self._names[VERSION]]  # and an earlier release's name, if it resumes from that
        try:
            with as_os_errors():
                self._store, self._folder = locate(folder)
                self._try_writing()
        except OSError as error:
            raise UnusableFolder(
                f"checkpoint_dir={self._given!r} cannot hold a checkpoint ({error}). Give a folder "
                "or a URL that this process can write to, or None."
            ) from error
        self._due = time.monotonic() + _SAVE_SECONDS
        self._loaded: IO[bytes] | None = None
        self._failing = False

    @property
    def path(self) -> str:
        """For messages."""
        return posixpath.join(self._given, self._own[0] + _SUFFIX)

    def load(self) -> Resumed | None:
        """What an unfinished fit left. If it has a `state`, call `restore` too."""
        for stored, name in self._names.items():
            if (copy := self._fetch(name)) is None:
                continue
            path = posixpath.join(self._given, name + _SUFFIX)
            with _refusing_damage(path):
                snapshot.verify(copy)
                header = snapshot.read(copy, "header/")
                if header["format"] > VERSION:
                    raise ValueError(f"its format {header['format']} is newer than this release's")
                if header["format"] > stored:  # today, that name is another fit's
                    continue
                exact = header["format"] == VERSION and header["release"] == __version__
                state = from_arrays(snapshot.read(copy, "state/")) if exact else None
                snapshot.read(copy, "shards/")  # a wrong length in the index passes the checksums
                resumed = Resumed(snapshot.read(copy, "model/"), state)
            self._loaded = copy
            self._own.append(name)
            logger.warning("Resuming from %s.", path)
            return resumed
        return None

    def restore(self, shards: Saveable | None) -> None:
        """Put the saved state back beside the blocks, after their `prepare` calls."""
        assert self._loaded is not None, "load comes first"
        if shards is not None:
            shards.load(self._loaded)

    def offer(
        self,
        shards: Saveable | None,
        contents: Callable[[], tuple[Mapping[str, ArrayLike], object]],
    ) -> None:
        """Save the shards, if given, and `model, state = contents()`, if it is time to.

        A save that fails does not end the fit, which would lose what checkpoints are there to keep.
        """
        began = time.monotonic()
        if began < self._due:
            return
        model, state = contents()
        header: dict[str, ArrayLike] = {"format": VERSION, "release": __version__}
        sections = {"header": header, "model": model, "state": to_arrays(state)}
        arrays = {f"{s}/{name}": v for s, part in sections.items() for name, v in part.items()}
        try:
            with self._replacing(self._own[0] + _SUFFIX) as file:
                if shards is None:
                    snapshot.write(file, (), arrays)
                else:
                    shards.save(file, arrays)
            self._failing = False
        except OSError as error:
            # An equal fit that ends removes this one's half-written file.
            if not (isinstance(error, FileNotFoundError) and self._store.isdir(self._folder)):
                self._warn(error)
        now = time.monotonic()
        self._due = now + max(_SAVE_SECONDS, _SAVE_RATIO * (now - began))

    def finish(self) -> None:
        """Remove the file, and any half-written one that a killed client left."""
        try:
            with as_os_errors(), suppress(FileNotFoundError):
                self._store.invalidate_cache(self._folder)
                for path in self._store.ls(self._folder, detail=False):
                    if posixpath.basename(path).startswith(tuple(self._own)):
                        with suppress(FileNotFoundError):
                            self._store.rm_file(path)
        except OSError as error:  # which must not cost the user a finished model
            logger.warning("Cannot remove the checkpoint %s: %s.", self.path, error)

    def _replacing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        if not is_s3(self._store):  # which has no folders, and would create a misspelt bucket
            with as_os_errors():
                self._store.makedirs(self._folder, exist_ok=True)  # a cleaner may have removed it
        path = posixpath.join(self._folder, name)
        return replacing_in(self._store, path, private=True, prefix=name)

    def _try_writing(self) -> None:
        if self._store.isfile(self._folder):
            raise NotADirectoryError("it is a file")
        name = f".{uuid.uuid4().hex}.trial"
        with self._replacing(name) as file:
            file.write(b"\0")
        self._store.rm_file(posixpath.join(self._folder, name))

    def _fetch(self, name: str) -> IO[bytes] | None:
        """A copy, as an equal fit may replace or remove the file, and on Windows could not."""
        copy = spool()
        weakref.finalize(self, copy.close)
        try:
            with self._store.open(posixpath.join(self._folder, name + _SUFFIX), "rb") as file:
                shutil.copyfileobj(file, copy)
        except FileNotFoundError:
            return None
        return copy

    def _warn(self, error: OSError) -> None:
        if not self._failing:
            warnings.warn(
                f"Cannot save the checkpoint {self.path}: {error}. The fit goes on, and will try "
                "again. Any earlier checkpoint is kept.",
                RuntimeWarning,
                stacklevel=3,
            )
        self._failing = True


@contextmanager
def _refusing_damage(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"Cannot resume from {path}: {error}. Delete it to start afresh."
        ) from error
