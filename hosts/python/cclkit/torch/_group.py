"""The methods of a group, under PyTorch's names. A `Backend` and a `ProcessGroup` share them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.autograd import _profiler_enabled

from cclkit._error import invalid, unsupported
from cclkit.torch import _collectives as calls
from cclkit.torch import _direct, _sparse, _watchdog
from cclkit.torch._batch import Batch
from cclkit.torch._call import Call
from cclkit.torch._engine import Engine
from cclkit.torch._mailbox import Mailbox
from cclkit.torch._plan import Plan
from cclkit.torch._pools import Pools
from cclkit.torch._work import FINISHED, barrier, submit

_CPU = torch.device("cpu")
_NO_TIME = timedelta(0)


def tensors_in(arguments: Any) -> Iterator[torch.Tensor]:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            yield argument
        elif isinstance(argument, (list, tuple)):
            yield from tensors_in(argument)


def _collective(
    name: str,
    build: Callable[..., None],
    defaults: Any = None,
    direct: Callable[..., bool] | None = None,
) -> Callable[..., Any]:
    def start(self: Group, device: torch.device, *arguments: Any) -> Any:
        return self._start_collective(build, device, arguments)

    def method(self: Group, *arguments: Any, **keywords: Any) -> Any:
        if "opts" in keywords:
            arguments += (keywords.pop("opts"),)
        if not (arguments and hasattr(type(arguments[-1]), "asyncOp")):
            if defaults is None:
                # PyTorch turns its short forms into the full one, and calls this again.
                return getattr(super(Group, self), name)(*arguments, **keywords)
            arguments += (defaults(),)
        if (
            direct
            and (engine := self._engine_for_direct_call(arguments[-1]))
            and direct(engine.comm, *arguments)
        ):
            self._sequence_number += 1
            return self._finished
        return self._call(name, start, arguments)

    return method


class _ThreadState(threading.local):
    # The batch that this thread has open. Other threads' calls are no part of it.
    batch: Batch | None = None


class Group:
    supports_coalescing = True
    # For `torch.cuda.MemPool`, to which None means PyTorch's own allocator.
    mem_allocator = None
    # What a direct call returns.
    _finished: Any = FINISHED

    def __init__(self, plan: Plan) -> None:
        self._plan, self._timeout = plan, plan.timeout
        self._mailboxes: dict[Engine, Mailbox] = {}
        self._engines: dict[str, Engine] = {}
        for served, (engine, store) in plan.connect().items():
            self._engines[served] = engine
            self._mailboxes[engine] = Mailbox(engine, store, plan.global_ranks[plan.rank] == 0)
        self._thread = _ThreadState()
        self._pools = Pools()
        self._sequence_number = 0
        # CPU tensors are served even where only the accelerator was asked for.
        self._cpu_engine = self._engines.get("cpu", next(iter(self._engines.values()), None))

    def _engine_for(self, device: torch.device) -> Engine:
        engines = self._engines
        engine = self._cpu_engine if device.type == "cpu" else engines.get(device.type)
        if engine := engine or engines.get("*"):
            return engine
        raise unsupported(
            f"no adaptor of this group supports {device.type} tensors",
            f"install one for them, or name one in CCLKIT_ADAPTOR; a backend string with colons "
            f"must list {device.type}",
        )

    def _call(self, name: str, start: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        device = next((tensor.device for tensor in tensors_in(arguments)), _CPU)
        try:
            if not _profiler_enabled():
                return start(self, device, *arguments)
            with torch.profiler.record_function(f"{self._plan.backend}:{name.strip('_')}"):
                return start(self, device, *arguments)
        except BaseException:
            self._drop_batch()
            raise

    def _start_collective(
        self, build: Callable[..., None], device: torch.device, arguments: tuple[Any, ...]
    ) -> Any:
        options, batch, engine = arguments[-1], self._thread.batch, self._engine_for(device)
        if getattr(options, "config", None) is not None:
            raise unsupported(
                "only the NCCL backend takes a config for each call", "do not pass it"
            )
        self._mailboxes[engine].keep_order()
        if build is calls.all_reduce and any(tensor.is_sparse for tensor in arguments[0]):
            work = _sparse.all_reduce(engine, *arguments)
        elif batch is not None:
            build(batch.call_on(engine, device), *arguments)
            work = batch if options.asyncOp else FINISHED
        else:
            call, limit = Call(engine, device), options.timeout
            build(call, *arguments)
            work = submit(call, options.asyncOp or limit > _NO_TIME)
            if limit > _NO_TIME:
                _watchdog.limit(work.probe(), engine.comm, limit.total_seconds())
                if not options.asyncOp:
                    work.wait()
        self._sequence_number += 1
        return work

    def _engine_for_direct_call(self, options: Any) -> Engine | None:
        """None if the call needs more than to be made at once."""
        engine = self._cpu_engine
        if (
            engine is None
            or options.asyncOp
            or self._thread.batch is not None
            or self._mailboxes[engine].unmatched
            or _profiler_enabled()
            or options.timeout > _NO_TIME
            or getattr(options, "config", None) is not None
        ):
            return None
        return engine

    allreduce = _collective("allreduce", calls.all_reduce, direct=_direct.all_reduce)
    allreduce_sparse = _collective("allreduce", calls.all_reduce)
    allreduce_coalesced = _collective("allreduce_coalesced", calls.all_reduce)
    reduce = _collective("reduce", calls.reduce)
    broadcast = _collective("broadcast", calls.broadcast, direct=_direct.broadcast)
    allgather = _collective("allgather", calls.all_gather)
    allgather_coalesced = _collective(
        "allgather_coalesced", calls.all_gather_by_rank, c10d.AllgatherOptions
    )
    reduce_scatter = _collective("reduce_scatter", calls.reduce_scatter)
    gather = _collective("gather", calls.gather)
    gather_single = _collective("gather_single", calls.gather_single)
    scatter = _collective("scatter", calls.scatter)
    alltoall = _collective("alltoall", calls.all_to_all, c10d.AllToAllOptions)

    # Each of these has an older name, which every release still knows, and a newer one.
    all_gather_single = _allgather_base = _collective(
        "_allgather_base", calls.all_gather_single, c10d.AllgatherOptions, _direct.all_gather_single
    )
    all_gather_single_coalesced = allgather_into_tensor_coalesced = _collective(
        "allgather_into_tensor_coalesced", calls.all_gather_singles, c10d.AllgatherOptions
    )
    reduce_scatter_single = _reduce_scatter_base = _collective(
        "_reduce_scatter_base",
        calls.reduce_scatter_single,
        c10d.ReduceScatterOptions,
        _direct.reduce_scatter_single,
    )
    reduce_scatter_single_coalesced = reduce_scatter_tensor_coalesced = _collective(
        "reduce_scatter_tensor_coalesced", calls.reduce_scatter_singles, c10d.ReduceScatterOptions
    )
    all_to_all_single = alltoall_base = _collective(
        "alltoall_base", calls.all_to_all_single, c10d.AllToAllOptions
    )

    def send(self, tensors: list[torch.Tensor], peer: int, tag: int) -> Any:
        return self._call("send", Group._send, (tensors, peer, tag))

    def recv(self, tensors: list[torch.Tensor], peer: int, tag: int) -> Any:
        return self._call("recv", Group._recv, (tensors, peer, tag))

    def recv_anysource(self, tensors: list[torch.Tensor], tag: int) -> Any:
        return self._call("recv_anysource", Group._recv_from_any, (tensors, tag))

    def _send(self, device: torch.device, tensors: list[torch.Tensor], peer: int, tag: int) -> Any:
        mailbox, batch = self._mailboxes[self._engine_for(device)], self._thread.batch
        return mailbox.send(calls.only(tensors), peer, tag, batch)

    def _recv(
        self, device: torch.device, tensors: list[torch.Tensor], peer: int | None, tag: int
    ) -> Any:
        mailbox, batch = self._mailboxes[self._engine_for(device)], self._thread.batch
        return mailbox.recv(calls.only(tensors), peer, tag, batch)

    def _recv_from_any(self, device: torch.device, tensors: list[torch.Tensor], tag: int) -> Any:
        return self._recv(device, tensors, None, tag)

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Any:
        opts = opts or c10d.BarrierOptions()
        limit = timeout or (opts.timeout if opts.timeout > _NO_TIME else None)
        *firsts, last = self._engines.values() or [self._engine_for(_CPU)]
        self._sequence_number += 1
        for mailbox in self._mailboxes.values():
            mailbox.keep_order()
        for engine in firsts:
            barrier(engine, False, limit)
        return barrier(last, opts.asyncOp, limit)

    def _monitored_barrier(self, timeout: timedelta) -> None:
        engine = self._engine_for(_CPU)
        self._mailboxes[engine].keep_order()
        barrier(engine, False, max(timeout, timedelta(milliseconds=1)))

    def start_coalescing(self) -> None:
        if self._thread.batch is not None:
            self._drop_batch()
            raise invalid(
                "a batch began inside another, or after one that an exception left open",
                "end each batch or coalescing block before the next begins",
            )
        self._thread.batch = Batch()

    def end_coalescing(self) -> Any:
        if self._thread.batch is None:
            raise invalid("a batch was ended, but none was started")
        batch, self._thread.batch = self._thread.batch, None
        return batch.start()

    def batch_isend_irecv(
        self, kinds: list[str], tensors: list[torch.Tensor], peers: list[int]
    ) -> Any:
        """torch_npu calls this before CANN 9, and on the chips where it opens no batch itself."""
        starts = {"isend": self.send, "irecv": self.recv}
        if not (set(kinds) <= set(starts) and len(kinds) == len(tensors) == len(peers)):
            raise invalid("each part of a batch needs isend or irecv, a tensor and a peer")
        Group.start_coalescing(self)
        for kind, tensor, peer in zip(kinds, tensors, peers, strict=True):
            starts[kind]([tensor], peer, 0)
        return Group.end_coalescing(self)

    def _drop_batch(self) -> None:
        """After an exception PyTorch would go on collecting calls that never run."""
        if self._thread.batch is not None:
            self._thread.batch.drop()
            self._thread.batch = None
            collected = dist.distributed_c10d._world.pg_coalesce_state
            for group in [it for it in collected if it.group_name == self._plan.name]:
                del collected[group]

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence_number

    def _set_sequence_number_for_group(self) -> None:
        """Every rank counts from zero."""

    def eager_connect_single_device(self, device: torch.device) -> None:
        """A group is ready when it is made."""

    def register_mem_pool(self, pool: Any, symm: bool = False) -> None:
        """There are no symmetric windows, so `symm` changes nothing."""
        self._pools.register(pool, self._engine_for)

    def deregister_mem_pool(self, pool: Any) -> None:
        self._pools.deregister(pool)

    def set_timeout(self, timeout: timedelta) -> None:
        for engine in self._engines.values():
            engine.comm.set_timeout(timeout.total_seconds())
        self._timeout = timeout

    def abort(self) -> None:
        for engine in self._engines.values():
            engine.comm.abort()

    def shutdown(self) -> None:
        for engine, mailbox in self._mailboxes.items():
            mailbox.close()
            engine.close()
        self._pools.clear()

    def getBackendName(self) -> str:
        return self._plan.backend
