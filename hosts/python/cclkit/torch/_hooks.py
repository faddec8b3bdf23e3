"""Puts PyTorch's own kernels for a call, such as a copy into a list, into the group's order."""

import atexit
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from cclkit import _native
from cclkit.torch import _npu
from cclkit.torch._call import Call, Kernels
from cclkit.torch._engine import Engine

atexit.register(_native.stop_hooks)


def steps(call: Call, handle: int | None, is_async: bool) -> list[_native.Step]:
    """`handle` is the stream that the call is ordered on, if there is one."""
    steps = [_attach(call, *step, handle, is_async, True) for step in call.steps]
    # A kernel that blocks must not hold up the group behind a transfer that is pending.
    return steps + [_attach(call, *it, handle, is_async, False) for it in call.transfers()]


def captured_steps(call: Call, handle: int) -> list[_native.Step]:
    """On one stream, messages progress together only in one batch."""
    steps = [*call.steps, *call.transfers(as_one_batch=True)]
    return [_attach(call, *step, handle, False, True) for step in steps]


def _attach(
    call: Call,
    step: _native.Step,
    kernels: Kernels,
    handle: int | None,
    is_async: bool,
    may_enqueue: bool,
) -> _native.Step:
    if not (kernels.before or kernels.after):
        return step
    stream = None
    if call.device.type != "cpu":
        stream = torch.accelerator.current_stream(call.device.index)
    if stream is not None and is_async:
        if call.on_host:
            stream.synchronize()
        enqueues = may_enqueue and handle is not None
        side = call.engine.side_stream(stream.device, enqueues)
        stream, handle = stream if side is None else side, None
        if enqueues and side is not None:
            with on_stream(side):
                handle = call.engine.current_stream()
    before, after = (
        _hook(call.engine, actions, stream, handle is not None) if actions else None
        for actions in (kernels.before, kernels.after)
    )
    touched = [_view(tensor, False) for tensor in kernels.read]
    touched += [_view(tensor, True) for tensor in kernels.written]
    return step.with_hooks(before, after, handle, touched)


def _hook(
    engine: Engine, actions: Sequence[Callable[[], object]], stream: Any, enqueues: bool
) -> Callable[[], None]:
    def hook() -> None:
        with torch.inference_mode(), on_stream(stream):
            for action in actions:
                action()
            if enqueues:
                # It drains torch_npu's queue of launches.
                engine.current_stream()
            elif stream is not None:
                stream.synchronize()

    return hook


@contextlib.contextmanager
def on_stream(stream: Any) -> Iterator[None]:
    """As `with stream`, which only one thread at a time may enter. None stands for the CPU."""
    if stream is None:
        yield
        return
    with torch.accelerator.device_index(stream.device_index):
        usual = torch.accelerator.current_stream()
        torch.accelerator.set_stream(stream)
        try:
            yield
        finally:
            torch.accelerator.set_stream(usual)


def _view(tensor: torch.Tensor, is_written: bool) -> tuple[int, int, list[tuple[int, int]], bool]:
    if _npu.has_internal_format(tensor):
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage.nbytes(), [], is_written
    size = tensor.itemsize
    strides = (stride * size for stride in tensor.stride())
    return tensor.data_ptr(), size, list(zip(tensor.shape, strides, strict=True)), is_written
