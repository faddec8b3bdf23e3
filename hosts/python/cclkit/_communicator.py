"""Collectives on arrays."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence

from cclkit import _native, _vendors
from cclkit._arrays import Array, describe
from cclkit._error import invalid, unsupported
from cclkit._native import CALLS, DTYPES, OPS

_OPS = ("sum", "prod", "max", "min", "avg")
_LOGICAL_OPS = {"sum": "max", "max": "max", "prod": "min", "min": "min"}
_COMPLEX_PARTS = {"complex32": "f16", "complex64": "f32", "complex128": "f64"}

AdaptorChoice = str | os.PathLike[str] | None


def unique_id() -> bytes:
    """The id of one future communicator. Pass it to every rank, and keep it out of logs."""
    return _native.unique_id()


class Communicator:
    """One rank's end of a group.

    Arrays are contiguous, and offer the buffer protocol or DLPack. Every call has finished when it
    returns. All ranks make the same collectives in the same order.
    """

    def __init__(
        self,
        id: bytes,
        rank: int,
        world_size: int,
        *,
        adaptor: AdaptorChoice = None,
        device: int | None = None,
        timeout: float | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        """Joins the ranks that pass the same `id`. `device` follows the rank by default."""
        _check_rank("rank", rank, world_size)
        if device is not None and device < 0:
            raise invalid(f"device {device} is negative", "pass None to choose it by rank")
        opened = _native.Device(_locate(adaptor), device, rank, rank, option_pairs(options))
        self._comm = _native.join(
            opened, id, rank, world_size, "the job", timeout, option_pairs(options)
        )

    @classmethod
    def from_launcher(
        cls,
        adaptor: AdaptorChoice = None,
        *,
        timeout: float | None = None,
        options: Mapping[str, object] | None = None,
    ) -> Communicator:
        """Joins the other processes that a launcher started. With none, this is the only rank."""
        return cls._around(_native.from_launcher(_locate(adaptor), timeout, option_pairs(options)))

    @classmethod
    def _around(cls, native: _native.Communicator) -> Communicator:
        communicator = cls.__new__(cls)
        communicator._comm = native
        return communicator

    @property
    def rank(self) -> int:
        return self._comm.rank

    @property
    def world_size(self) -> int:
        return self._comm.world_size

    @property
    def adaptor(self) -> str:
        """The adaptor's name."""
        return self._comm.device.adaptor

    def all_reduce(self, array: object, out: object = None, *, op: str = "sum") -> None:
        """Every rank gets the reduction of all arrays, in `out` or else in place."""
        self._collective("all_reduce", array, 1, array if out is None else out, 1, op=op)

    def reduce(self, array: object, out: object = None, *, root: int, op: str = "sum") -> None:
        """The root gets the reduction of all arrays, in `out` or else in place."""
        out = array if out is None else out
        self._collective("reduce", array, 1, out, int(self.rank == root), root, op)

    def broadcast(self, array: object, *, root: int) -> None:
        """Every rank's array becomes the root's."""
        _check_rank("root", root, self.world_size)
        values = self._describe(array, self.rank != root)
        (dtype, width), at = values.as_data(), values.address
        step = _native.collective(CALLS["broadcast"], at, at, values.size * width, dtype, 0, root)
        self._run(step, [values])

    def all_gather(self, array: object, out: object) -> None:
        """Every rank's `out` gets all arrays, in rank order."""
        self._collective("all_gather", array, 1, out, self.world_size)

    def reduce_scatter(self, array: object, out: object, *, op: str = "sum") -> None:
        """Rank r's `out` gets block r of the reduction of all arrays."""
        self._collective("reduce_scatter", array, self.world_size, out, 1, op=op)

    def gather(self, array: object, out: object = None, *, root: int) -> None:
        """The root's `out` gets all arrays, in rank order."""
        self._collective("gather", array, 1, out, self.world_size * (self.rank == root), root)

    def scatter(self, array: object, out: object, *, root: int) -> None:
        """Rank r's `out` gets block r of the root's array. Other ranks may pass None for it."""
        self._collective("scatter", array, self.world_size * (self.rank == root), out, 1, root)

    def all_to_all(self, array: object, out: object) -> None:
        """Rank r's `out` gets block r of each array, in rank order."""
        self._collective("all_to_all", array, self.world_size, out, self.world_size)

    def all_to_all_v(
        self, array: object, counts: Sequence[int], out: object, out_counts: Sequence[int]
    ) -> None:
        """As `all_to_all`, with the number of elements in each block."""
        send, recv = self._describe(array, False), self._describe(out, True)
        _check_alike([send, recv])
        dtype, width = send.as_data()
        sent, received = (
            [width * count for count in self._check_counts(given, side.size)]
            for given, side in ((counts, send), (out_counts, recv))
        )
        step = _native.all_to_all_v(send.address, sent, recv.address, received, dtype)
        self._run(step, [send, recv])

    def send(self, array: object, peer: int) -> None:
        """Sends a message, and may wait until `peer` receives it."""
        self.batch(sends=[(array, peer)])

    def recv(self, out: object, peer: int) -> None:
        """Receives the next message from `peer`, which must be as long as `out`."""
        self.batch(recvs=[(out, peer)])

    def batch(
        self, *, sends: Iterable[tuple[object, int]] = (), recvs: Iterable[tuple[object, int]] = ()
    ) -> None:
        """Sends and receives that progress together. Each is an array and a peer."""
        arrays, messages = [], []
        for is_send, pairs in ((True, sends), (False, recvs)):
            for value, peer in pairs:
                _check_rank("peer", peer, self.world_size)
                array = self._describe(value, not is_send)
                dtype, width = array.as_data()
                arrays.append(array)
                messages.append((is_send, array.address, array.size * width, dtype, peer))
        self._run(_native.transfers(messages), arrays)

    def barrier(self) -> None:
        """Waits until every rank has called it."""
        self._run(_native.barrier(), [])

    def split(self, colour: int | None, key: int = 0) -> Communicator | None:
        """A communicator over the ranks of one colour, ordered by `key` and then by rank."""
        if colour is not None and not 0 <= colour < 2**32:
            raise invalid(
                f"colour {colour} is out of range", "pass None to join no new communicator"
            )
        if not -(2**63) <= key < 2**63:
            raise invalid(f"key {key} does not fit in 64 bits")
        part = self._comm.split(colour, key)
        return self._around(part) if part else None

    def shrink(self, *, timeout: float | None = None) -> Communicator:
        """A communicator over the ranks that are still there, in their old order.

        Every rank that is to go on calls it, usually after an error. It closes this communicator.
        A rank that has neither died nor called within `timeout` seconds is left out, if the others
        are a majority. By default that is the communicator's time limit.
        """
        shrunk = self._around(self._comm.shrink(None, timeout))
        self.close()
        return shrunk

    @property
    def lost_ranks(self) -> list[int]:
        """The old numbers of the ranks that the shrink which made this communicator left out."""
        return self._comm.lost_ranks

    def abort(self) -> None:
        """Ends the communicator on every rank. Any thread may call it, at any time."""
        self._comm.abort()

    def close(self) -> None:
        """Disconnects from the other ranks."""
        self._comm.close()

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _collective(
        self,
        call: str,
        source: object,
        source_blocks: int,
        target: object,
        target_blocks: int,
        root: int = 0,
        op: str | None = None,
    ) -> None:
        _check_rank("root", root, self.world_size)
        send = self._describe(source, False) if source_blocks else None
        recv = self._describe(target, True) if target_blocks else None
        sides = [(side, n) for side, n in ((send, source_blocks), (recv, target_blocks)) if side]
        arrays = [side for side, _ in sides]
        _check_alike(arrays)
        count = sides[0][0].size // sides[0][1]
        if any(side.size != count * blocks for side, blocks in sides):
            raise invalid(
                f"{call} at {self.world_size} ranks cannot take arrays of "
                f"{' and '.join(str(array.size) for array in arrays)} elements",
                f"they must hold {' and '.join(str(n) for _, n in sides)} blocks of equal size",
            )
        dtype, width, code = (*arrays[0].as_data(), 0) if op is None else _arithmetic(arrays[0], op)
        addresses = (send.address if send else 0, recv.address if recv else 0)
        self._run(
            _native.collective(CALLS[call], *addresses, count * width, dtype, code, root), arrays
        )

    def _run(self, step: _native.Step, arrays: list[Array]) -> None:
        on_host = all(array.on_host for array in arrays)
        if not on_host and any(array.on_host for array in arrays):
            raise invalid("some of the call's arrays are on the host, and some on the device")
        self._comm.run([step], arrays, on_host, None)

    def _describe(self, value: object, is_output: bool) -> Array:
        return describe(value, is_output, self._stream_of)

    def _stream_of(self, device_type: str | None, index: int) -> int:
        device = self._comm.device
        is_ours = device_type == device.device_type or (
            device_type is None and device.device_type not in ("cpu", "cuda", "xpu")
        )
        if not is_ours or index != device.index:
            raise invalid(
                f"the array is on {device_type or 'device'}:{index}, and the communicator on "
                f"device {device.index} of {device.adaptor!r}"
            )
        return self._comm.stream_handle()

    def _check_counts(self, given: Sequence[int], size: int) -> list[int]:
        counts = [operator.index(count) for count in given]
        if len(counts) != self.world_size or min(counts) < 0 or sum(counts) != size:
            raise invalid(
                f"counts {counts} do not divide {size} elements among {self.world_size} ranks"
            )
        return counts


def _locate(adaptor: AdaptorChoice) -> str:
    return _vendors.locate(os.fspath(adaptor or _vendors.chosen_by_variable() or "shm"))


def option_pairs(options: Mapping[str, object] | None) -> list[tuple[str, str]]:
    return [
        (key, str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in (options or {}).items()
    ]


def _check_rank(role: str, rank: int, world_size: int) -> None:
    if not 0 <= rank < world_size:
        raise invalid(f"{role} {rank} is out of range for {world_size} ranks")


def _check_alike(arrays: list[Array]) -> None:
    if len({array.dtype for array in arrays}) > 1:
        raise invalid(f"the input holds {arrays[0].dtype}, and the output {arrays[1].dtype}")


def _arithmetic(array: Array, given: str) -> tuple[int, int, int]:
    """The code of the dtype that reduces it, how many of those make one element, and the op's."""
    op = given.strip().lower()
    if op not in _OPS:
        raise invalid(f"unknown op {given!r}", f"use one of: {', '.join(_OPS)}")
    if array.dtype in DTYPES:
        return DTYPES[array.dtype], 1, OPS[op]
    if array.dtype == "bool8" and op in _LOGICAL_OPS:
        return DTYPES["u8"], 1, OPS[_LOGICAL_OPS[op]]
    if array.dtype in _COMPLEX_PARTS and op in ("sum", "avg"):
        return DTYPES[_COMPLEX_PARTS[array.dtype]], 2, OPS[op]
    raise unsupported(
        f"{op} is not supported for {array.dtype}", f"convert to one of: {', '.join(DTYPES)}"
    )
