"""A leader whose calls go out as tasks, and whose steps between them are tasks too.

The algorithm runs on a thread of block 0's worker, and sleeps in each call. A *step* task hands it
the call's reduced result, and has its next call as value, from which the next tasks read it.
"""

import threading
from queue import SimpleQueue
from typing import Any, NamedTuple

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.calls import Call
from daskml_cocoa.runtime.collectives.fold import Node
from daskml_cocoa.runtime.leader import Leader
from daskml_cocoa.runtime.shard import StateLost

from .plugin import TaskSpec, WorkerRun, run_for
from .tasks import Reply, open_all

_RESULTS = -1  # the mailbox's slot for them


class Status(NamedTuple):
    """All that the client hears of a step."""

    call_bytes: int
    reply_bytes: int  # of the last call's reduced result
    moved: int  # between the workers, to make that
    result: Reply | None  # of the whole algorithm, once it has ended


class Stepper:
    def __init__(self, run: WorkerRun, spec: TaskSpec, call: Call) -> None:
        self._run, self._step = run, spec.step
        self._outbox: SimpleQueue[Array | Reply | BaseException] = SimpleQueue()
        self.statuses: dict[int, Status] = {}
        leader = Leader(run.find(spec)[0], spec.n_blocks, self._send)
        self._n_blocks = spec.n_blocks
        threading.Thread(target=self._lead, args=(leader, call), daemon=True).start()

    def advance(self, step: int, replies: list[Reply] | None) -> Array | None:
        """The next call's payload, or None if the algorithm has ended."""
        if step != self._step:
            raise StateLost("the leader is out of step")
        self._step += 1
        if replies is not None:
            self._run.mailbox.of(_RESULTS).put(replies)
        if isinstance(sent := self._outbox.get(), BaseException):
            raise sent
        payload, result = (None, sent) if isinstance(sent, Reply) else (sent, None)
        largest = max((len(reply.payload) for reply in replies or ()), default=0)
        moved = sum(reply.moved + len(reply.payload) for reply in replies or ())
        self.statuses[step] = Status(0 if payload is None else len(payload), largest, moved, result)
        return payload

    def _lead(self, leader: Leader, call: Call) -> None:
        try:
            with serial_blas():
                self._outbox.put(Reply.of({(0, 0): leader.run(call)}))
        except BaseException as error:
            self._outbox.put(error)

    def _send(self, call: Call) -> dict[Node, Any]:
        self._outbox.put(self._run.constants.payload(call))
        return call.collect(open_all(self._run.mailbox.take(_RESULTS)), self._n_blocks)


def first_leader_step(spec: TaskSpec, payload: Array) -> Array | None:
    run = run_for(spec)
    run.stepper = Stepper(run, spec, run.constants.read_payload(payload))
    return run.stepper.advance(spec.step, None)


def leader_step(spec: TaskSpec, payload: Array | None, replies: list[Reply]) -> Array | None:
    """`payload` is the call that was answered. None means that the algorithm had ended before."""
    return None if payload is None else _stepper(spec).advance(spec.step, replies)


def report_step(spec: TaskSpec, payload: Array | None) -> Status | None:
    """Of the step that made this payload."""
    return _stepper(spec).statuses.pop(spec.step, None)


def _stepper(spec: TaskSpec) -> Stepper:
    if (stepper := run_for(spec).stepper) is None:
        raise StateLost("the leader is gone")
    return stepper
