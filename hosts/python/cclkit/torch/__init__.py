"""The `torch.distributed` backend.

`import torch` calls `register` through an entry point, so this module imports torch only inside
its functions, and leaves the rest of the backend until a group is made.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from cclkit import _vendors
from cclkit._error import unsupported

__all__ = ["register"]

_OLDEST = (2, 9)
# From this release on, `batch_isend_irecv` tells a group written in Python where a batch ends.
_MARKS_BATCHES = (2, 16)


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
    if _OLDEST <= _release() < _MARKS_BATCHES:
        _mark_batches(dist.distributed_c10d)
        dist.batch_isend_irecv = dist.distributed_c10d.batch_isend_irecv


def _release() -> tuple[int, ...]:
    import torch

    return tuple(int(part) for part in torch.__version__.split(".")[:2])


def _creator(name: str) -> Callable[[Any, Any], Any]:
    def create(options: Any, _backend_options: Any) -> Any:
        import torch

        if _release() < _OLDEST:
            raise unsupported(
                f"backend {name!r} needs PyTorch 2.9 or newer, and this is {torch.__version__}",
                "pip install 'torch>=2.9'",
            )
        from cclkit.torch._create import create_group

        # PyTorch passes neither the backend string nor `device_id`; only its frame has them.
        return create_group(name, options, sys._getframe(1).f_locals)

    return create


def _mark_batches(c10d: Any) -> None:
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
        with c10d._coalescing_manager(group, device, async_ops=True) as manager:
            original(p2p_op_list)
        return manager.works

    c10d.batch_isend_irecv = batch_isend_irecv
