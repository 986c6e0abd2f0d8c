"""Which of a cluster's workers a session may use."""

import asyncio
import pkgutil
from collections import Counter
from collections.abc import Callable

import dask
import distributed  # noqa: F401  (a package before its modules: see `_lazy`)
from distributed.comm import resolve_address
from distributed.utils import ensure_ip

from daskml_cocoa._version import __version__

from .connection import Connection, WorkerInfo

# A worker that is just leaving fails to answer too, which is not worth a word.
_QUIET_FAILURES = 2


class Roster:
    """Those that are running, that `dask.annotate` allows, and that have the client's release.

    Tasks name this package's private code, so a worker with another release dies of them, or worse.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        wanted = dask.get_annotations()
        # An annotation that is a function is one of the user's own keys, and says nothing of ours.
        wanted = {name: value for name, value in wanted.items() if value and not callable(value)}
        self._resources: dict[str, float] = wanted.get("resources", {})
        names = wanted.get("workers", [])
        self._names = set(names) if isinstance(names, list | tuple | set) else {names}
        self._names |= {_by_number(name) for name in self._names if isinstance(name, str)}
        self._strict = not wanted.get("allow_other_workers")
        self._releases: dict[str, str] = {}
        self._failures: Counter[str] = Counter()
        self._begun = False

    @property
    def has_strangers(self) -> bool:
        """Whether some worker must not be given any task."""
        return any(release != __version__ for release in self._releases.values())

    def usable(self, watch: Callable[[], object], waiting: bool = True) -> dict[str, int]:
        """Threads by address. `watch` is called while new workers are asked for their release."""
        running: dict[str, int] = self._connection.ask("ncores_running")
        allowed = self._allowed() & running.keys() if self._resources or self._names else running
        self._releases = {at: self._releases[at] for at in allowed if at in self._releases}
        if new := [address for address in allowed if address not in self._releases]:
            self._ask_releases(new, watch)
        usable = {
            at: running[at] for at in sorted(running) if self._releases.get(at) == __version__
        }
        for address, release in self._releases.items():
            if release != __version__:
                self._report_stranger(address, release, fatal=not (self._begun and usable))
        if waiting and not allowed:
            self._connection.notify("no workers", self._why_none(bool(running)))
        self._begun = self._begun or bool(usable)
        return usable

    def _allowed(self) -> set[str]:
        workers = self._connection.describe_workers()
        able = {at: worker for at, worker in workers.items() if self._has_resources(worker)}
        named = {at for at, w in able.items() if self._names & {at, w["name"], w["host"]}}
        return named if self._names and (named or self._strict) else set(able)

    def _has_resources(self, worker: WorkerInfo) -> bool:
        return all(worker["resources"].get(name, 0) >= n for name, n in self._resources.items())

    def _ask_releases(self, addresses: list[str], watch: Callable[[], object]) -> None:
        # A function of the standard library, which a worker without this package can run too.
        question = self._connection.start_run(
            addresses, pkgutil.resolve_name, "daskml_cocoa:__version__"
        )
        for address, answer in self._connection.finish(question, watch).items():
            if isinstance(answer, str):
                self._releases[address] = answer
            elif isinstance(answer, AttributeError):
                self._releases[address] = "0.3.0 or earlier"
            elif isinstance(answer, ImportError):
                self._releases[address] = f"missing ({answer})"
            elif not isinstance(answer, OSError | asyncio.CancelledError):
                self._releases[address] = f"broken (importing it gives {answer!r})"
            else:
                self._failures[address] += 1
                if self._failures[address] > _QUIET_FAILURES:
                    message = f"The scheduler cannot reach worker {address}: {answer!r}."
                    self._connection.notify(("release", address), f"{message} Trying again.")

    def _report_stranger(self, address: str, release: str, fatal: bool) -> None:
        message = (
            f"daskml-cocoa is {__version__} on the client, but {release} on worker {address}. "
            "Install the same release on every worker, and restart them."
        )
        if fatal:
            raise RuntimeError(message)
        self._connection.notify(("release", address), f"{message} The work goes on without it.")

    def _why_none(self, some_are_running: bool) -> str:
        if not some_are_running:
            return "The cluster has no running workers: waiting for one."
        wanted = {"resources": self._resources, "workers": sorted(self._names, key=str)}
        given = ", ".join(f"{name}={value}" for name, value in wanted.items() if value)
        return f"No running worker satisfies dask.annotate({given}): waiting for one."


def _by_number(name: str) -> str:
    """A host's name or a worker's address, as the scheduler lists it."""
    try:
        return resolve_address(name) if ":" in name else ensure_ip(name)
    except (OSError, ValueError):  # it is a worker's name
        return name
