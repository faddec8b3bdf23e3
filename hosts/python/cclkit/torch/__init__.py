"""The `torch.distributed` backend.

`import torch` calls `register` through an entry point, so this module imports torch only inside
its functions, and leaves the rest of the backend until a group is made.
"""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from cclkit import _vendors
from cclkit._error import unsupported
from cclkit.torch import _release, _request

if TYPE_CHECKING:
    from cclkit.torch._options import Options

__all__ = ["Options", "register", "shrink"]


def register() -> None:
    """Adds the backend "cclkit", and one named after each adaptor that is installed as a wheel.

    Call this only where `TORCH_DEVICE_BACKEND_AUTOLOAD=0` keeps PyTorch from doing so.
    """
    import torch.distributed as dist

    if not dist.is_available() or "cclkit" in dist.Backend.backend_list:
        return
    # A vendor's wheel does not take over a name that means something already.
    fresh = [name for name in _vendors.names() if not hasattr(dist.Backend, name.upper())]
    for name in ("cclkit", *fresh):
        dist.Backend.register_backend(name, _creator(name), True, ["cpu", "cuda"])
    if _release.current() >= _release.OLDEST:
        _request.note_requests(dist.distributed_c10d)
    if _release.OLDEST <= _release.current() < _release.PYTHON_BACKENDS:
        _mark_batches(dist.distributed_c10d)
        dist.batch_isend_irecv = dist.distributed_c10d.batch_isend_irecv


def shrink(timeout: timedelta | None = None) -> list[int]:
    """Replaces the default group by one over the ranks that are still there, in their old order,
    and returns the old numbers of the others. It destroys every other group.

    Every rank that is to go on calls it, usually after an error. A rank that has neither died nor
    called within `timeout` is left out, if the others are a majority. By default that is the
    group's time limit.
    """
    from cclkit.torch._shrink import shrink_world

    return shrink_world(timeout)


def __getattr__(name: str) -> Any:
    if name != "Options":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cclkit.torch._options import Options

    return Options


def _creator(name: str) -> Callable[[Any, Any], Any]:
    def create(options: Any, pg_options: Any) -> Any:
        import torch

        if _release.current() < _release.OLDEST:
            raise unsupported(
                f"backend {name!r} needs PyTorch 2.9 or newer, and this is {torch.__version__}",
                "pip install 'torch>=2.9'",
            )
        from cclkit.torch._create import create_group

        return create_group(name, options, pg_options)

    return create


def _mark_batches(c10d: Any) -> None:
    """Older releases do not tell a group written in Python where a batch ends."""
    original = c10d.batch_isend_irecv

    @functools.wraps(original)
    def batch_isend_irecv(p2p_op_list: list[Any]) -> Any:
        c10d._check_p2p_op_list(p2p_op_list)
        group, device = p2p_op_list[0].group, p2p_op_list[0].tensor.device
        if (
            not hasattr(group, "_cclkit_serves")
            or not group._get_backend(device).supports_coalescing
        ):
            return original(p2p_op_list)
        # Not through `original`, which may be torch_npu's, and would open a batch of its own.
        with c10d._coalescing_manager(group, device, async_ops=True) as manager:
            for part in p2p_op_list:
                part.op(part.tensor, part.peer, part.group, part.tag)
        return manager.works

    c10d.batch_isend_irecv = batch_isend_irecv
