"""The group as a `Backend`, which PyTorch reaches through its dispatcher."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from cclkit._error import Error
from cclkit.torch import _flight_recorder, _options, _release, _shrink, _unwrapping, _watchdog
from cclkit.torch._group import Group
from cclkit.torch._plan import Plan


def attach(plan: Plan, process_group: Any, device_types: list[str]) -> Backend:
    """PyTorch registers the result for the devices of the backend string, which may be fewer."""
    backend = Backend(plan)
    for device_type in device_types:
        process_group._register_backend(torch.device(device_type), dist.ProcessGroup.CUSTOM, None)
    return backend


class Backend(Group, c10d.Backend):
    supports_splitting = supports_shrinking = True

    def __init__(self, plan: Plan) -> None:
        c10d.Backend.__init__(self, plan.rank, len(plan.global_ranks))
        Group.__init__(self, plan)
        self._is_over = False
        self._last_split: Backend | None = None
        _watchdog.poll(self._report_failure)

    @property
    def options(self) -> Any:
        plan = self._plan
        return _options.plain(plan.backend, self._timeout, plan.global_ranks, plan.name)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        self._monitored_barrier(getattr(opts, "timeout", opts))

    def split(self, store: Any, ranks: list[int], options: Any) -> Backend | None:
        if self.rank() not in ranks:
            return None
        # PyTorch may ask once for each device type.
        last = self._last_split
        if last is None or last._is_over or last._plan.name != options.group_name:
            plan, own = self._plan.part(ranks, options.group_name, options._timeout), options
            if isinstance(own, _options.Options):
                adaptors = {"*": own.adaptor} if own.adaptor else plan.adaptors
                plan = replace(plan, adaptors=adaptors, options=own.options)
            self._last_split = Backend(plan)
        return self._last_split

    def shrink(self, ranks_to_exclude: list[int], flags: int = 0, options: Any = None) -> Any:
        """The new group keeps this one's adaptors and options."""
        aborts = flags & dist.distributed_c10d.SHRINK_ABORT
        if aborts:
            self.abort()
        shrunk = _shrink.without(self, ranks_to_exclude)
        if options is not None:
            shrunk.set_timeout(options._timeout)
        if aborts:
            # PyTorch only aborts it, which releases nothing.
            self.shutdown()
        return shrunk

    def perform_nocolor_split(self, device: torch.device) -> None:
        """A new group needs only its own ranks."""

    def get_error(self) -> Any:
        if (error := self._failure()) is None:
            return c10d.ErrorType.SUCCESS
        kinds = {"timeout": c10d.ErrorType.TIMEOUT, "remote": c10d.ErrorType.REMOTE_ERROR}
        return kinds.get(error.kind, c10d.ErrorType.COMM_ERROR)

    def abort(self) -> None:
        self._stop_reporting()
        super().abort()

    def shutdown(self) -> None:
        self._stop_reporting()
        super().shutdown()

    def _failure(self) -> Error | None:
        try:
            for engine in self._engines.values():
                engine.comm.check()
        except Error as error:
            return error
        return None

    def _report_failure(self) -> bool:
        """The watchdog calls this, so that a rank that makes no call leaves a dump too."""
        if not self._is_over and self._failure():
            _flight_recorder.dump(self._plan.backend, self._plan.global_ranks[self.rank()])
            self._is_over = True
        return self._is_over

    def _stop_reporting(self) -> None:
        self._report_failure()
        self._is_over = True


if _release.current() < _release.WHOLE_WORKS:
    _unwrapping.install(Backend)
else:
    # PyTorch's own finished work, of which the flight recorder learns that without calling Python.
    Backend._finished = c10d.FakeWork()
