"""Starting a call, and what an asynchronous one returns."""

from __future__ import annotations

import functools
import itertools
import threading
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from cclkit import _native
from cclkit._error import Error, invalid
from cclkit.torch import _capture, _hooks, _watchdog
from cclkit.torch._call import Call
from cclkit.torch._completer import Task, complete_apart
from cclkit.torch._engine import Engine

_numbers = itertools.count()


class Work(dist.Work):
    """A started call. With nothing pending, it has finished or is on the caller's stream."""

    def __init__(self, call: Call | None, pending: _native.Pending | None) -> None:
        super().__init__()
        self._call, self._pending = call, pending
        self._outputs = call.outputs if call else []
        self._number = next(_numbers)
        self._lock = threading.RLock()
        self._future: Any = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        call, pending = self._call, self._pending
        if call is None or pending is None:
            return True
        # PyTorch's C++ passes zero or less for no limit.
        timeout = timeout if timeout and timeout > timedelta(0) else None
        waits_on_host = timeout or call.on_host or call.is_barrier
        if (stream := None if waits_on_host else call.engine.current_stream()) is not None:
            pending.hold(stream)
        elif not pending.wait(timeout.total_seconds() if timeout else None):
            raise Error(f"the wait timed out after {timeout}; the call is still running", "timeout")
        return True

    def has_finished_within(self, seconds: float) -> bool:
        return self._pending is None or self._pending.wait(seconds)

    def _ends_within(self, seconds: float) -> bool:
        try:
            return self.has_finished_within(seconds)
        except Error:
            return True

    def is_completed(self) -> bool:
        return self._ends_within(0)

    def exception(self) -> Error | None:
        try:
            self.has_finished_within(0)
        except Error as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def probe(self) -> _watchdog.Probe:
        pending = self._pending
        return lambda: pending is None or pending.wait(0)

    def get_future_result(self) -> Any:
        return _watchdog.result_of(self.probe()) if self._pending else _watchdog.SUCCEEDED

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def source_rank(self) -> int:
        messages = self._call.messages if self._call else []
        sources = [peer for (is_send, *_, peer), _ in messages if not is_send]
        if len(sources) != 1:
            raise invalid(
                "only a single receive has a source rank",
                "ask the Work that irecv returned, not that of a batch or a collective",
            )
        return sources[0]

    _source_rank = source_rank

    def get_future(self) -> Any:
        """On a device, whoever uses the future's value makes a stream wait for it, as with NCCL."""
        call = self._call
        is_on_device = call is not None and not call.on_host and call.engine.has_device_futures
        with self._lock:
            if self._future is not None:
                return self._future
            devices = list({tensor.device for tensor in self._outputs}) if is_on_device else []
            start = torch.futures.Future(devices=devices)
            if call is not None and self._pending is None:
                # It was captured, so the future's event must be on the captured stream.
                self._future = start
                start.set_result(self._outputs)
                return start
            # Only a callback that raises gives a future an error that C++ sees too. PyTorch runs
            # it on a stream of the pool, and records the future's event there.
            future = self._future = start.then(lambda _: self.result())
        complete = functools.partial(start.set_result, None)
        if call is None or (devices and self._is_enqueued()) or self.is_completed():
            complete()
        elif call.messages:
            complete_apart(self._ends_within, complete)
        else:
            call.engine.completer.add(Task(self._number, self._ends_within, complete))
        return future

    def _is_enqueued(self) -> bool:
        """Whether a stream can wait for it, as soon as its connections are made."""
        call, pending = self._call, self._pending
        if call is None or pending is None or not pending.is_stream_ordered:
            return False
        takes_turns = bool(call.messages) and call.engine.transfers_are_independent
        return call.engine.device.enqueues and not takes_turns


FINISHED = Work(None, None)


def submit(call: Call, is_async: bool) -> Work:
    engine = call.engine
    stream = None if call.on_host else engine.current_stream()
    if _capture.is_capturing(call, stream):
        _capture.record(call, stream)
        return Work(call, None) if is_async else FINISHED
    if not call.on_host and stream is None:
        engine.synchronize()
    steps = _hooks.steps(call, stream, is_async)
    if is_async:
        return Work(call, engine.comm.start(steps, call.owners, call.on_host, stream))
    engine.comm.run(steps, call.owners, call.on_host, stream)
    return FINISHED if stream is None else Work(None, engine.comm.last_on(stream))


def barrier(engine: Engine, is_async: bool, limit: timedelta | None) -> Work:
    """Waiting for it holds back the caller, and takes in the work on the current stream."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    is_on_device = accelerator is not None and accelerator.type == engine.device_type
    place = (engine.device_type, engine.device.index) if is_on_device else ("cpu",)
    call = Call(engine, torch.device(*place))
    call.is_barrier = True
    call.add(_native.barrier())
    if is_async:
        return submit(call, True)
    if not limit:
        submit(call, not call.on_host).wait()
        return FINISHED
    # A shorter limit is the barrier's alone: other calls may have been pending for longer.
    usual, seconds = engine.comm.timeout, limit.total_seconds()
    engine.comm.set_timeout(max(usual, seconds))
    try:
        work = submit(call, True)
        if not work.has_finished_within(seconds):
            engine.comm.time_out(seconds)
        work.wait()
    finally:
        engine.comm.set_timeout(usual)
    return FINISHED
