"""One adaptor's communicator in a group, and its place among PyTorch's streams."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from cclkit import _native
from cclkit._vendors import Vendor
from cclkit.torch._completer import Completer

# For their releases whose streams have no `native_handle`.
# Never cached: reading `npu_stream` is also what drains torch_npu's queue of launches.
_CURRENT_STREAM: dict[str | None, Callable[[int], int]] = {
    "cuda": lambda index: torch.cuda.current_stream(index).cuda_stream,
    "npu": lambda index: torch.npu.current_stream(index).npu_stream,
}


def _native_handle(index: int) -> int:
    return int(torch.accelerator.current_stream(index).native_handle)


class Engine:
    def __init__(self, comm: _native.Communicator, vendor: Vendor | None) -> None:
        self.comm, self.vendor = comm, vendor
        self.device = comm.device
        self.rank = comm.rank
        self.size = comm.world_size
        self.device_type = (vendor and vendor.device_type) or self.device.device_type
        self.completer = Completer()
        self.detects_capture = self.device.detects_capture
        self.transfers_are_independent = comm.transfers_are_independent
        # By device, and by whether the stream waits for the group's calls.
        self._side_streams: dict[tuple[torch.device, bool], Any] = {}
        self._vendors_stream = vendor and vendor.current_stream
        _engines.add(self)

    def current_stream(self) -> int | None:
        """The handle of PyTorch's current stream, if the adaptor can use it."""
        return self._current_stream(self.device.index) if self._current_stream else None

    @cached_property
    def _current_stream(self) -> Callable[[int], int] | None:
        if not self.device.adopts_streams:
            return None
        if known := self._vendors_stream or _CURRENT_STREAM.get(self.device_type):
            return known
        try:
            _native_handle(self.device.index)
        except (AttributeError, RuntimeError):
            return None
        return _native_handle

    @cached_property
    def has_device_futures(self) -> bool:
        """Whether the device has the pool of streams on which such futures run callbacks."""
        probe = torch.futures.Future(devices=[torch.device(self.device_type, self.device.index)])
        try:
            probe.set_result(None)
            probe.then(lambda _: None)
        except RuntimeError:
            return False
        return True

    def synchronize(self) -> None:
        torch.accelerator.current_stream(self.device.index).synchronize()

    def side_stream(self, device: torch.device, is_ordered: bool) -> Any:
        """None on a device that cannot make streams, whose kernels run on the caller's."""
        key = (device, is_ordered)
        if key not in self._side_streams:
            try:
                self._side_streams[key] = torch.Stream(device)
            except RuntimeError:
                self._side_streams[key] = None
        return self._side_streams[key]

    def close(self) -> None:
        self.completer.stop()
        self.comm.close()


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
os.register_at_fork(after_in_child=_engines.clear)


@atexit.register
def _finish_awaited_calls() -> None:
    """A `send` that has returned may still be on its stream. A rank that raised leaves at once."""
    if not hasattr(sys, "last_value"):
        for engine in list(_engines):
            engine.comm.finish_awaited()
