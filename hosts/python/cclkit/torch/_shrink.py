"""Groups that go on without some of their ranks."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from cclkit import _native
from cclkit._communicator import Communicator, option_pairs
from cclkit._error import Error, unsupported
from cclkit.torch import _plan
from cclkit.torch._engine import Engine
from cclkit.torch._group import Group

_MESSAGE_BYTES = 4096
_CONNECT_TIME = timedelta(seconds=10)
# Each death between the agreement and the new group calls for another.
_MOST_ATTEMPTS = 8

# The port of the store that this process has opened in place of a lost one.
_hosted_port: int | None = None


def shrink_world(timeout: timedelta | None) -> list[int]:
    """Makes the default group anew, through PyTorch's own init, on communicators that are ready."""
    c10d = dist.distributed_c10d
    world, backend = c10d._get_default_group(), str(dist.get_backend())
    old = _own_backend(world)
    plan, comm = old._plan, _first_comm(old)
    # The other ranks may be waiting for this one in any group.
    for group in list(c10d._world.pg_map):
        group.abort()

    ranks = list(range(comm.world_size))
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        comm = comm.shrink(None, None if timeout is None else timeout.total_seconds())
        lost = set(comm.lost_ranks)
        ranks = [rank for place, rank in enumerate(ranks) if place not in lost]
        try:
            engines, store = _connect(old, comm, ranks[0] != 0)
            break
        except (Error, dist.DistError):
            if not attempts_left:
                raise

    dist.destroy_process_group()
    with _connected(engines):
        dist.init_process_group(
            backend,
            store=store,
            rank=comm.rank,
            world_size=comm.world_size,
            timeout=old._timeout,
            device_id=plan.device_id,
        )
    new = _own_backend(c10d._get_default_group())
    new._plan = replace(new._plan, adaptors=plan.adaptors, options=plan.options)
    return sorted(set(range(len(plan.global_ranks))) - set(ranks))


def without(old: Group, excluded: list[int]) -> Any:
    """The backend for `shrink_group`, which then ends the old group and builds the new."""
    c10d, plan = dist.distributed_c10d, old._plan
    world = c10d._get_default_group()
    is_store_lost = 0 in excluded and old in _backends(world)
    engines, store = _connect(old, _first_comm(old).shrink(excluded, None), is_store_lost)
    if is_store_lost:
        # PyTorch is about to connect to the store that it finds here.
        c10d._world.pg_map[world] = (c10d._world.pg_map[world][0], store)
    ranks = sorted(set(range(len(plan.global_ranks))) - set(excluded))
    with _connected(engines):
        return type(old)(replace(plan.part(ranks, plan.name, old._timeout), store=store))


def _backends(group: Any) -> list[Any]:
    return [group, *(group._get_backend(device) for device in group._device_types)]


def _own_backend(group: Any) -> Group:
    for backend in _backends(group):
        if isinstance(backend, Group) and backend._engines:
            return backend
    raise unsupported(
        "the default process group is not cclkit's", 'pass "cclkit" to init_process_group'
    )


def _first_comm(group: Group) -> _native.Communicator:
    return next(iter(group._engines.values())).comm


@contextmanager
def _connected(engines: dict[str, Engine]) -> Iterator[None]:
    token = _plan.connected.set(engines)
    try:
        yield
    finally:
        _plan.connected.reset(token)


def _connect(
    old: Group, comm: _native.Communicator, is_rank_0_lost: bool
) -> tuple[dict[str, Engine], Any]:
    """The engines and the store of the ranks of `comm`, which is the first engine's successor."""
    global _hosted_port
    first, *others = old._engines
    store, options = _plan.base_of(old._plan.store), option_pairs(old._plan.options)
    offer: Any = None
    if comm.rank == 0:
        address = None
        # Rank 0 usually hosts a TCP store. Some ranks may have missed an earlier move.
        if isinstance(store, dist.TCPStore) and (is_rank_0_lost or store.port == _hosted_port):
            store = dist.TCPStore(
                comm.own_ip, 0, is_master=True, timeout=old._timeout, wait_for_workers=False
            )
            address, _hosted_port = (comm.own_ip, store.port), store.port
        offer = secrets.token_hex(8), address, [_native.unique_id().hex() for _ in others]
    prefix, address, ids = _from_rank_0(comm, offer)
    if address and comm.rank != 0:
        store = dist.TCPStore(*address, timeout=_CONNECT_TIME)
        store.set_timeout(old._timeout)

    comms = {first: comm}
    for served, id in zip(others, ids, strict=True):
        place = (bytes.fromhex(id), comm.rank, comm.world_size)
        device, title = old._engines[served].device, old._plan.title()
        comms[served] = _native.join(device, *place, title, comm.timeout, options)
    engines = {it: Engine(comms[it], engine.vendor) for it, engine in old._engines.items()}
    return engines, dist.PrefixStore(f"cclkit/{prefix}", store)


def _from_rank_0(comm: _native.Communicator, value: object) -> Any:
    message = bytearray(json.dumps(value).encode().ljust(_MESSAGE_BYTES))
    Communicator._around(comm).broadcast(message, root=0)
    return json.loads(message)
