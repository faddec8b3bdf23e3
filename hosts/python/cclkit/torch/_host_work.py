"""The work of a call that a thread on the host finishes."""

from __future__ import annotations

from concurrent.futures import Future, wait
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from cclkit._error import Error, invalid
from cclkit.torch import _watchdog
from cclkit.torch._completer import complete_apart


class HostWork(dist.Work):
    def __init__(self, outcome: Future[int | None], outputs: list[torch.Tensor]) -> None:
        """`outcome` gives a receive's source."""
        super().__init__()
        self._outcome, self._outputs = outcome, outputs

    @classmethod
    def finished(cls, outputs: list[torch.Tensor]) -> HostWork:
        outcome: Future[int | None] = Future()
        outcome.set_result(None)
        return cls(outcome, outputs)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if wait([self._outcome], timeout.total_seconds() if timeout else None).not_done:
            raise Error(f"the wait timed out after {timeout}; the call is still running", "timeout")
        self._outcome.result()
        return True

    def is_completed(self) -> bool:
        return self._outcome.done()

    def exception(self) -> BaseException | None:
        return self._outcome.exception() if self._outcome.done() else None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def source_rank(self) -> int:
        if (source := self._outcome.result()) is None:
            raise invalid(
                "only a single receive has a source rank",
                "ask the Work that irecv returned, not that of a batch or a collective",
            )
        return source

    _source_rank = source_rank

    def get_future(self) -> Any:
        # Only a callback that raises gives a future an error that C++ sees too.
        start = torch.futures.Future()
        future = start.then(lambda _: self.result())
        if self._outcome.done():
            start.set_result(None)
        else:
            complete_apart(
                lambda seconds: bool(wait([self._outcome], seconds).done),
                lambda: start.set_result(None),
            )
        return future

    def probe(self) -> _watchdog.Probe:
        outcome = self._outcome

        def has_finished() -> bool:
            if is_done := outcome.done():
                outcome.result()
            return is_done

        return has_finished

    def get_future_result(self) -> Any:
        return _watchdog.result_of(self.probe())
