"""The group as a `ProcessGroup`, for where it cannot be a `Backend`.

It plays the part of its own backend, and passes on the tensors of any other. Its calls do not pass
through PyTorch's dispatcher, so it stands in for what that does with fake and traced tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from cclkit._error import unsupported
from cclkit.torch._engine import Engine
from cclkit.torch._group import Group, tensors_in
from cclkit.torch._host_work import HostWork
from cclkit.torch._plan import Plan


class ProcessGroup(Group, dist.ProcessGroup):
    def __init__(self, plan: Plan, others: dict[str, Any]) -> None:
        """`others` has the group that serves each of the other backends' device types."""
        dist.ProcessGroup.__init__(self, plan.rank, len(plan.global_ranks))
        Group.__init__(self, plan)
        self._others = others
        self._name, self._description = plan.name, "undefined"
        if "cpu" in others:
            self._cpu_engine = None

    def _cclkit_serves(self, device: torch.device) -> bool:
        return device.type not in self._others

    def _engine_for_direct_call(self, options: Any) -> Engine | None:
        return None if _may_be_traced() else super()._engine_for_direct_call(options)

    def _call(self, name: str, start: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        tensors = list(tensors_in(arguments))
        if tensors and not self._cclkit_serves(tensors[0].device):
            return getattr(self._others[tensors[0].device.type], name)(*arguments)
        _refuse_tracing(name)
        if any(isinstance(tensor, FakeTensor) or tensor.is_meta for tensor in tensors):
            return HostWork.finished(tensors)
        return super()._call(name, start, arguments)

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Any:
        if self._engines:
            _refuse_tracing("barrier")
            return super().barrier(opts, timeout)
        opts = opts or c10d.BarrierOptions()
        opts.device = torch.device(next(iter(self._others)))
        return self._others[opts.device.type].barrier(opts=opts)

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        if "cpu" in self._others:
            self._others["cpu"].monitored_barrier(timeout, wait_all_ranks)
        else:
            self._monitored_barrier(timeout)

    def start_coalescing(self, device: torch.device | str = "cpu") -> None:
        device = torch.device(device)
        if self._cclkit_serves(device):
            super().start_coalescing()
        else:
            self._others[device.type]._start_coalescing(device)

    def end_coalescing(self, device: torch.device | str = "cpu") -> Any:
        device = torch.device(device)
        if self._cclkit_serves(device):
            return super().end_coalescing()
        return self._others[device.type]._end_coalescing(device)

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def split_group(
        self,
        ranks: list[int],
        *,
        group_name: str,
        timeout: timedelta | None = None,
        group_desc: str | None = None,
        **_unused: Any,
    ) -> ProcessGroup | None:
        if self.rank() not in ranks:
            return None
        part = ProcessGroup(self._plan.part(ranks, group_name, timeout), {})
        part.setGroupDesc(group_desc or "undefined")
        return part

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        for other in set(self._others.values()):
            other.set_timeout(timeout)

    def abort(self) -> None:
        super().abort()
        for other in set(self._others.values()):
            other.abort()

    def shutdown(self) -> None:
        super().shutdown()
        for other in set(self._others.values()):
            other.shutdown()

    def _get_backend(self, device: torch.device) -> Any:
        return (
            self if self._cclkit_serves(device) else self._others[device.type]._get_backend(device)
        )

    get_backend = _get_backend

    @property
    def _device_types(self) -> list[torch.device]:
        # While it makes a group, PyTorch attaches hooks that need a C++ backend if there are any.
        if self not in dist.distributed_c10d._world.pg_map:
            return []
        served = (engine.device_type for engine in self._engines.values())
        known = [name for name in served if name and hasattr(torch, name)]
        return [torch.device(name) for name in dict.fromkeys(["cpu", *known, *self._others])]

    @property
    def supports_splitting(self) -> bool:
        return not self._others

    @property
    def options(self) -> SimpleNamespace:
        return SimpleNamespace(backend=self._plan.backend, _timeout=self._timeout)

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def get_group_store(self) -> Any:
        return self._plan.store

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)
    supports_time_estimate = False
    recvAnysource = Group.recv_anysource


def _may_be_traced() -> bool:
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._is_tracing()
    )


def _refuse_tracing(name: str) -> None:
    if _may_be_traced() and (get_proxy_mode() or torch._C._is_tracing()):
        raise unsupported(
            f"{name} would be missing from the traced graph",
            "trace the calls of torch.distributed._functional_collectives, or use PyTorch 2.14 "
            "or newer with no other third-party backend in the group",
        )
