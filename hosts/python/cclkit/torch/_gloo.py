"""PyTorch's own Gloo, as the adaptor `gloo` in the native module uses it."""

import atexit
import contextlib
import json
import os
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

# The communicator has the time limit, and aborts a call that passes it.
_NO_LIMIT = timedelta(days=365)
_DTYPES = {
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
_OPS = {
    "sum": dist.ReduceOp.SUM,
    "prod": dist.ReduceOp.PRODUCT,
    "max": dist.ReduceOp.MAX,
    "min": dist.ReduceOp.MIN,
}

# Every rank's bytes, or None if init has failed.
AllGather = Callable[[bytes], list[bytes] | None]


class _Store(dist.Store):
    """Each rank of Gloo sets its address, and then reads the others'. So one all-gather serves."""

    def __init__(self, all_gather: AllGather) -> None:
        super().__init__()
        self._all_gather = all_gather
        self._values: dict[str, str] = {}
        self._has_gathered = False

    def set(self, key: str, value: bytes) -> None:
        self._values[key] = value.hex()

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        if not self._has_gathered:
            self._has_gathered = True
            for part in self._all_gather(json.dumps(self._values).encode()) or []:
                self._values |= json.loads(part)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return bytes.fromhex(self._values[key])


class Connection:
    def __init__(
        self, rank: int, size: int, address: str, seconds: float, all_gather: AllGather
    ) -> None:
        gloo = dist.ProcessGroupGloo
        interfaces = os.environ.get("GLOO_SOCKET_IFNAME", "").replace(",", " ").split()
        devices = [gloo.create_device(interface=name, lazy_init=False) for name in interfaces]
        options = gloo._Options()
        # By itself Gloo would take the address of the host's name, which is often loopback.
        options._devices = devices or [gloo.create_device(hostname=address, lazy_init=False)]
        options._timeout, options._threads = timedelta(seconds=seconds), 1
        self._store = _Store(all_gather)
        self._group = gloo(self._store, rank, size, options)
        self._peers = [peer for peer in range(size) if peer != rank]
        self._device_count = len(options._devices)
        self._calls: set[object] = set()
        # Gloo's thread must not be the one that frees a tensor: Python may be ending by then.
        self._last_work: Any = None
        _connections.add(self)

    def all_reduce(self, memory: memoryview, dtype: str, op: str) -> None:
        options = dist.AllreduceOptions()
        options.reduceOp, options.timeout = _OPS[op], _NO_LIMIT
        tensor = torch.frombuffer(memory, dtype=_DTYPES[dtype])

        def call() -> None:
            self._last_work = work = self._group.allreduce([tensor], options)
            work.wait()

        self._run(call)

    def transfer(self, messages: list[tuple[bool, memoryview, int]]) -> None:
        def call() -> None:
            works = []
            for is_send, memory, peer in messages:
                start = self._group.send if is_send else self._group.recv
                works.append(start([torch.frombuffer(memory, dtype=torch.uint8)], peer, 0))
            for work in works:
                work.wait(_NO_LIMIT)

        self._run(call)

    def abort(self) -> None:
        """Gloo's own abort does nothing, but a wait that times out closes all of its sockets."""
        # The tag chooses the device. A peer whose socket has closed already causes no time-out.
        for tag in range(1, 1 + self._device_count):
            for peer in self._peers:
                with contextlib.suppress(RuntimeError):
                    work = self._group.recv([torch.empty(1, device="cpu")], peer, tag)
                    work.wait(timedelta(milliseconds=1))

    def _run(self, call: Callable[[], None]) -> None:
        self._calls.add(call)
        try:
            call()
        except BaseException:
            # No other part of the call may go on using its memory.
            self.abort()
            raise
        finally:
            self._calls.discard(call)


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
os.register_at_fork(after_in_child=_connections.clear)


@atexit.register
def _end_calls() -> None:
    """A thread that returns from Gloo while the interpreter ends would abort the process."""
    for connection in list(_connections):
        if connection._calls:
            connection.abort()
