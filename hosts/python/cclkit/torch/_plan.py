"""How the ranks of a group open their devices and connect."""

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from cclkit import _native, _vendors
from cclkit._communicator import option_pairs
from cclkit.torch._engine import Engine

_ANSWER_SECONDS = 0.02

# By process, adaptor, options and index.
_devices: dict[tuple[object, ...], _native.Device] = {}
# The engines that a shrink has made for the group that is being made.
connected: ContextVar[dict[str, Engine]] = ContextVar("cclkit_connected")


@dataclass(frozen=True)
class Plan:
    """All that it takes to make a group."""

    backend: str
    name: str
    store: Any
    rank: int
    global_ranks: list[int]
    timeout: timedelta
    device_id: torch.device | None
    # The adaptor for each device type, with the CPU's last. The one under "*" serves every tensor.
    adaptors: dict[str, str]
    options: Mapping[str, object]

    def connect(self) -> dict[str, tuple[Engine, Any]]:
        """Each engine comes with a store of its own, whose keys no earlier group has used."""
        if ready := connected.get(None):
            return {it: (ready[it], dist.PrefixStore(f"cclkit/{it}", self.store)) for it in ready}
        engines = {}
        for served, name in self.adaptors.items():
            engine, shared = self._join(served, name)
            prefix = f"cclkit/{hashlib.sha256(shared.id).hexdigest()[:16]}"
            engines[served] = engine, dist.PrefixStore(prefix, self.store)
            # Across machines, the accelerator's adaptor serves CPU tensors too.
            if shared.spans_machines:
                break
        return engines

    def part(self, ranks: list[int], name: str, timeout: timedelta | None) -> "Plan":
        return replace(
            self,
            name=name,
            store=dist.PrefixStore(name, self.store),
            rank=ranks.index(self.rank),
            global_ranks=[self.global_ranks[rank] for rank in ranks],
            timeout=timeout or self.timeout,
        )

    def _join(self, served: str, adaptor: str) -> tuple[Engine, _native.SharedId]:
        options = option_pairs(self.options)
        device = self._open(adaptor, options)
        size = len(self.global_ranks)
        is_default = self.timeout == dist.constants.default_pg_timeout
        follows_variable = is_default and os.environ.get("CCLKIT_TIMEOUT", "").strip()
        seconds = None if follows_variable else self.timeout.total_seconds()
        store = dist.PrefixStore(f"cclkit/{served}", self.store)
        shared = _native.SharedId(store, _host_of(store), self.rank, size, seconds)
        with _answering_latecomers(shared):
            # shm ends at the machine, and the user has named no adaptor.
            if served == "cpu" and shared.spans_machines:
                adaptor, options = "gloo", [("address", shared.own_address())]
                device = self._open(adaptor, options)
            comm = _native.join(device, shared.id, self.rank, size, self.title(), seconds, options)
        return Engine(comm, _vendors.find(adaptor)), shared

    def title(self) -> str:
        if self.global_ranks == list(range(len(self.global_ranks))):
            return f"group {self.name}"
        shown = ", ".join(map(str, self.global_ranks[:16]))
        return f"group {self.name} (global ranks {shown}{', ...' * (len(self.global_ranks) > 16)})"

    def _open(self, adaptor: str, options: list[tuple[str, str]]) -> _native.Device:
        job_rank = self.global_ranks[self.rank]
        local_rank = int(os.environ.get("LOCAL_RANK", job_rank))
        index = _device_index(self.device_id, local_rank)
        key = (os.getpid(), adaptor, os.environ.get("CCLKIT_OPTIONS"), index, *options)
        if key not in _devices:
            _devices[key] = _native.Device(
                _vendors.locate(adaptor), index, local_rank, job_rank, options
            )
        return _devices[key]


def base_of(store: Any) -> Any:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store


def _host_of(store: Any) -> str | None:
    store = base_of(store)
    return store.host if isinstance(store, dist.TCPStore) else None


@contextmanager
def _answering_latecomers(shared: _native.SharedId) -> Iterator[None]:
    """Rank 0 joins before all have asked for the id, so that it hears of a rank that dies."""
    is_over = threading.Event()

    def answer() -> None:
        while not is_over.wait(_ANSWER_SECONDS) and shared.answer_latecomers():
            pass

    thread = threading.Thread(target=answer, name="cclkit-id")
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def _device_index(device_id: torch.device | None, local_rank: int) -> int | None:
    """The accelerator that the program uses. None leaves the choice to the adaptor."""
    if device_id is not None and device_id.type != "cpu":
        return int(device_id.index)
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return None
    # Zero says nothing, since many programs set their device only after making the group.
    current = torch.accelerator.current_device_index()
    return int(current or local_rank % torch.accelerator.device_count())
