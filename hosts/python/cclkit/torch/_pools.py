"""PyTorch's memory pools, as registered buffers."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from cclkit import _native
from cclkit._error import invalid
from cclkit.torch._engine import Engine


class Pools:
    """The pools that are registered with one group. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By a pool's id: the pool, which keeps its segments allocated, and those by address.
        self._pools: dict[Any, tuple[Any, dict[int, _native.Registration]]] = {}

    def register(self, pool: Any, engine_for: Callable[[torch.device], Engine]) -> None:
        """Registers the segments that the pool has now, and that are not registered yet."""
        accelerator = torch.accelerator.current_accelerator()
        with self._lock:
            _, registered = self._pools.setdefault(pool.id, (pool, {}))
            for segment in pool.snapshot():
                device = torch.device(accelerator.type, segment["device"])
                engine, start = engine_for(device), segment["address"]
                is_usable = (engine.device_type, engine.device.index) == (device.type, device.index)
                if is_usable and start not in registered:
                    registered[start] = engine.comm.register(start, segment["total_size"])

    def deregister(self, pool: Any) -> None:
        with self._lock:
            if pool.id not in self._pools:
                raise invalid("the memory pool is not registered with this group")
            for registration in self._pools[pool.id][1].values():
                registration.close()
            del self._pools[pool.id]

    def clear(self) -> None:
        for pool, _ in list(self._pools.values()):
            self.deregister(pool)
