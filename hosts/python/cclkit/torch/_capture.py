"""Calls on a stream that is being captured in a graph."""

import torch

from cclkit._error import unsupported
from cclkit.torch import _hooks
from cclkit.torch._call import Call

_HELP = "make this call outside the capture"


def is_capturing(call: Call, stream: int | None) -> bool:
    """`stream` is the handle of the current stream, if the adaptor can use it."""
    if call.device.type == "cpu":
        return False
    if stream is not None and call.engine.detects_capture:
        return call.engine.comm.is_capturing(stream)
    if hasattr(torch.Stream, "is_capturing"):
        return bool(torch.accelerator.current_stream(call.device.index).is_capturing())
    # Older releases tell only through the device's module.
    ask = getattr(torch.get_device_module(call.device), "is_current_stream_capturing", None)
    return ask is not None and bool(ask())


def record(call: Call, stream: int | None) -> None:
    """Also an asynchronous call goes on the current stream, so it needs no wait afterwards."""
    adaptor = call.engine.device.adaptor
    if call.is_barrier:
        raise unsupported("barrier cannot be captured in a graph: the caller waits for it", _HELP)
    if stream is None:
        name = call.steps[0][0].name if call.steps else "send or recv"
        raise unsupported(
            f"{name} cannot be captured in a graph: adaptor {adaptor!r} cannot use the stream",
            _HELP,
        )
    call.engine.comm.capture(_hooks.captured_steps(call, stream), call.owners, stream)


def refuse_host_message(call: Call) -> None:
    """For a message that the host matches, by its tag or its source."""
    if is_capturing(call, None if call.on_host else call.engine.current_stream()):
        raise unsupported(
            "a message with a tag, or from any source, cannot be captured in a graph",
            "pass no tag, and pass the source rank",
        )
