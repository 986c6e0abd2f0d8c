"""A disk cache of compiled code that is safe for a package, in place of numba's own.

numba numbers a function's files and lists them in an index, without a lock, so when two processes
save at once, one signature can get the other's code. It also reads only a folder that it can write
to, which rules out the cache in a container's image.
"""

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from numbers import Number
from pathlib import Path
from types import ModuleType

import numba
from numba.core import caching
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import AppDirs

from daskml_cocoa._files import replacing

PACKAGE = __name__.partition(".")[0]
# The slowest kernel takes two seconds. A process that has claimed one for this long may be dead.
CLAIM_SECONDS = 10.0


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _homes(namespace: Mapping[str, object]) -> Iterator[str]:
    """The modules from which a module has imported."""
    for value in list(namespace.values()):
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(home, str):
            yield home


def _compiles(module: ModuleType) -> bool:
    return any(home.startswith(("numba", f"{PACKAGE}._jit")) for home in _homes(vars(module)))


@cache
def _stamp(module_name: str) -> str:
    """Changes with anything that a module's kernels may have compiled into them.

    That is its source, its constants, and those of the modules of kernels that it imports. numba's
    own stamp covers only the first.
    """
    modules, parts = [sys.modules[module_name]], [numba.__version__]
    for module in modules:  # which grows
        parts.append(Path(module.__file__ or "").read_text("utf-8"))
        for name, value in list(vars(module).items()):
            if name.isupper() and isinstance(value, Number | tuple):
                parts.append(f"{name} = {value!r}")
            elif isinstance(value, type) and issubclass(value, tuple):
                parts.append(f"{name}{getattr(value, '_fields', ())}")
        ours = {home for home in _homes(vars(module)) if home.startswith(f"{PACKAGE}.")}
        imported = (sys.modules[home] for home in sorted(ours))
        modules += [each for each in imported if each not in modules and _compiles(each)]
    return _digest("\n".join(parts))


def _folders(source: str) -> list[Path]:
    """Where numba too would look."""
    package = Path(source).absolute().parent
    name = f"{package.name}_{_digest(str(package))}"
    chosen, home = numba.config.CACHE_DIR, AppDirs("numba", appauthor=False).user_cache_dir
    return [
        Path(chosen, name) if chosen else Path(source).with_name("__pycache__"),
        Path(home, name),
    ]


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


class Cache(caching.NullCache):
    """A function's compiled code, in a file for each signature that is named after it.

    A file that is missing, damaged or cannot be written costs a compilation, and no more.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        module, self._py_func = function.__module__, function
        self._folders, self._stamp = _folders(sys.modules[module].__file__ or ""), _stamp(module)
        python = f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}"
        name = function.__qualname__.replace("<", "").replace(">", "")
        self._name = f"{module.rpartition('.')[2]}.{name}.{python}"

    def holds(self, signature: object) -> bool:
        return any(map(os.path.exists, self._paths(signature)))

    def is_claimed(self, signature: object) -> bool:
        """Whether some process is compiling this now."""
        with suppress(OSError):
            return abs(time.time() - self._claim(signature).stat().st_mtime) < CLAIM_SECONDS
        return False

    @contextmanager
    def claiming(self, signature: object) -> Iterator[bool]:
        """Whether no other process came first. A file is the one lock that works on NFS too."""
        claim = self._claim(signature)
        try:
            claim.touch(exist_ok=False)
        except OSError:
            if self.is_claimed(signature):
                yield False
                return
        try:
            yield True
        finally:
            with suppress(OSError):
                claim.unlink()

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        if self._py_func.__module__.startswith(f"{PACKAGE}."):
            rtsys.initialize(context)
        else:  # a user's loss may call anything in numba, which takes a second to import
            context.refresh()
        for path in self._paths(signature):
            with suppress(Exception):  # unpickling damaged bytes can raise anything
                key, code = pickle.loads(path.read_bytes())
                if key == self._key(signature):  # two types can print alike
                    return CompileResult._rebuild(context, *code)
        return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        with suppress(OSError):
            for path in self._writable.glob(f"{self._name}.*.nbc"):
                if self._stamp not in path.name:
                    path.unlink(missing_ok=True)
            with replacing(self._writable / self._paths(signature)[0].name) as file:
                file.write(dumps((self._key(signature), compiled._reduce())))

    @cached_property
    def _writable(self) -> Path:
        return next(filter(_is_writable, self._folders), self._folders[0])

    def _key(self, signature: object) -> object:
        """It covers the processor, and the function's closure."""
        return caching.Cache._index_key(self, signature, cpu_target.target_context.codegen())

    def _paths(self, signature: object) -> list[Path]:
        name = f"{self._name}.{self._stamp}.{_digest(repr(self._key(signature)))}.nbc"
        return [folder / name for folder in self._folders]

    def _claim(self, signature: object) -> Path:
        return self._writable / self._paths(signature)[0].with_suffix(".claim").name
