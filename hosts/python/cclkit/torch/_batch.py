"""The calls between `start_coalescing` and `end_coalescing`."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from cclkit._error import invalid
from cclkit.torch import _watchdog
from cclkit.torch._call import Call
from cclkit.torch._completer import complete_apart
from cclkit.torch._engine import Engine
from cclkit.torch._work import FINISHED, submit

_POLL_SECONDS = 0.001


class Batch(dist.Work):
    """Collects a batch, and is what each call in it returns."""

    def __init__(self) -> None:
        super().__init__()
        self._call: Call | None = None
        # What happens when the batch starts, apart from its call. Each may give a work.
        self.actions: list[Callable[[], Any]] = []
        self._works: list[Any] | None = None
        self._probes: list[_watchdog.Probe] = [lambda: False]

    def call_on(self, engine: Engine, device: torch.device) -> Call:
        self._call = self._call or Call(engine, device)
        return self._call

    def start(self) -> Any:
        try:
            works = [work for action in self.actions if (work := action())]
            works += [submit(self._call, True)] if self._call else []
        except BaseException:
            self.drop()
            raise
        self._works, self._call, self.actions = works or [FINISHED], None, []
        self._probes[:] = [work.probe() for work in works]
        return self._works[0] if len(self._works) == 1 else self

    def drop(self) -> None:
        self._probes.clear()

    def _started(self) -> list[Any]:
        if self._works is None:
            raise invalid(
                "a call inside a batch cannot be waited for until the batch has ended",
                "call wait() after the end of the batch or coalescing block",
            )
        return self._works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all([work.wait(timeout) for work in self._started()])

    def is_completed(self) -> bool:
        return self._works is not None and all(work.is_completed() for work in self._works)

    def get_future(self) -> Any:
        works = self._started()
        if len(works) == 1:
            return works[0].get_future()
        # Some are the host's, so this future orders no stream, and waits until all data is there.
        start = torch.futures.Future()
        future = start.then(lambda _: [tensor for work in works for tensor in work.result()])
        complete_apart(self._ends_within, lambda: start.set_result(None))
        return future

    def _ends_within(self, seconds: float) -> bool:
        if not self.is_completed():
            time.sleep(min(seconds, _POLL_SECONDS))
        return self.is_completed()

    def get_future_result(self) -> Any:
        probes = self._probes
        return _watchdog.result_of(lambda: all(probe() for probe in probes))
