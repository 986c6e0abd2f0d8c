"""Compiling with numba, such that the processes that share a cache also share the work.

This and `_compiling/` are all that we use of its private parts. `tests/test_numba.py` checks
what they assume of them.
"""

import gc
import pkgutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple, Protocol

import numba
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import intrinsic

from ._compiling.cache import Cache
from ._compiling.notice import announce
from ._compiling.variants import Variant, forecast

# Each wrapper that numba puts around a function takes as long to compile as a small kernel.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_POLL_SECONDS = 0.02

asked: list[Variant] = []  # by this process's calls, in order


class Kernel(Protocol):
    py_func: Callable[..., object]
    targetoptions: dict[str, object]

    def __hash__(self) -> int: ...


class Job(NamedTuple):
    """`run` compiles a function for one signature, or loads it."""

    cache: Cache
    signature: object
    run: Callable[[], object]

    @property
    def is_done(self) -> bool:
        return self.cache.holds(self.signature)

    @property
    def is_claimed(self) -> bool:
        return self.cache.is_claimed(self.signature)

    def attempt(self) -> bool:
        """False if another process is doing it."""
        with global_compiler_lock, self.cache.claiming(self.signature) as ours:
            if ours and not self.is_done:
                announce()
                _without_collections(self.run)
            return ours


def job_for(variant: Variant) -> Job:
    function, signature = pkgutil.resolve_name(variant.kernel), variant.signature
    if dispatcher := getattr(function, "dispatcher", None):
        return Job(dispatcher._cache, signature, partial(Dispatcher.compile, dispatcher, signature))
    compiled = _c_function(function, signature[0](*signature[1:]))
    return Job(compiled._cache, compiled._sig, compiled.compile)


def jobs_ahead(variants: Iterable[Variant]) -> list[Job]:
    """For those not on disk. The list may be older than the code, so none of this fails."""
    jobs = []
    for variant in variants:
        with suppress(ImportError, AttributeError, TypeError):
            if not (job := job_for(variant)).is_done:
                jobs.append(job._replace(run=partial(_if_it_compiles, job.run)))
    return jobs


def _if_it_compiles(compile_: Callable[[], object]) -> None:
    with suppress(Exception):
        compile_()


def _obtain(variant: Variant, job: Job) -> None:
    """Compile what a call needs now, or wait for the process that does.

    Workers need the same kernels at the same moment. So for as long as any is compiling, the others
    compile what they will all need next.
    """
    asked.append(variant)
    if job.is_done:
        return
    later = jobs_ahead(each for each in forecast(variant, asked) if each != variant)
    if not (done := job.attempt()):
        with global_compiler_lock:  # the half second with which a process's first compiling starts
            cpu_target.target_context.refresh()
    while later := [each for each in later if not each.is_done]:
        free = [each for each in later if not each.is_claimed]
        if not free or (len(free) == len(later) and not job.is_claimed):
            break
        free[0].attempt()
        later.remove(free[0])
    while not (done := done or job.attempt()):
        time.sleep(_POLL_SECONDS)


def _without_collections(compile_: Callable[[], object]) -> None:
    """Compiling makes millions of objects, and searching them for cycles adds a tenth to it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        compile_()
    finally:
        if was_enabled:
            gc.enable()


def _compile(dispatcher: Dispatcher, signature: tuple[Type, ...]) -> object:
    run = partial(Dispatcher.compile, dispatcher, signature)
    if isinstance(dispatcher._cache, Cache):
        _obtain(Variant.of(dispatcher.py_func, signature), Job(dispatcher._cache, signature, run))
    return run()


def _keep_on_disk(compilable: Dispatcher | CFunc, function: Callable[..., object]) -> None:
    with suppress(KeyError, AttributeError, ValueError, OSError):  # its source is not here
        compilable._cache = Cache(function)


def entry_point(kernel: Kernel) -> Dispatcher:
    """The dispatcher through which Python calls the kernel."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **kernel.targetoptions)(kernel.py_func)
    dispatcher.compile = partial(_compile, dispatcher)
    _keep_on_disk(dispatcher, kernel.py_func)
    return dispatcher


@cache
def _subroutine(kernel: Kernel) -> Dispatcher:
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS, **kernel.targetoptions)(kernel.py_func)


def subroutine_type(kernel: Kernel) -> Type:
    """The kernel as other kernels see it. Its code is cached as a part of theirs."""
    return numba.typeof(_subroutine(kernel))


@cache
def intrinsic_type(definition: Callable[..., object]) -> Type:
    registered, context = intrinsic(definition), cpu_target.typing_context
    context.refresh()
    return context.resolve_value_type(registered)


def _c_function(function: Callable[..., object], signature: Signature) -> CFunc:
    compiled = CFunc(
        function, (signature.args, signature.return_type), {}, {"error_model": "numpy"}
    )
    _keep_on_disk(compiled, function)
    return compiled


def c_function(function: Callable[..., object], signature: Signature) -> CFunc:
    """`numba.cfunc`, with our cache."""
    compiled = _c_function(function, signature)
    if isinstance(compiled._cache, Cache):
        variant = Variant.of(function, (signature.return_type, *signature.args))
        _obtain(variant, Job(compiled._cache, compiled._sig, compiled.compile))
    if compiled.address is None:
        compiled.compile()
    return compiled
