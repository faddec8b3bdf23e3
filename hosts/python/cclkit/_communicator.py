"""Collectives on arrays."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence

from cclkit import _native, _vendors
from cclkit._error import invalid
from cclkit._native import Array

AdaptorChoice = str | os.PathLike[str] | None


def unique_id() -> bytes:
    """The id of one future communicator. Pass it to every rank, and keep it out of logs."""
    return _native.unique_id()


class Communicator(_native.Collectives):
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
        self._hold(
            _native.join(opened, id, rank, world_size, "the job", timeout, option_pairs(options))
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
        communicator._hold(native)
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

    def all_to_all_v(
        self, array: object, counts: Sequence[int], out: object, out_counts: Sequence[int]
    ) -> None:
        """As `all_to_all`, with the number of elements in each block."""
        send, recv = self._comm.describe(array, False), self._comm.describe(out, True)
        if send.dtype != recv.dtype:
            raise invalid(
                f"the input holds {send.dtype}, and the output {recv.dtype}",
                "give both arrays the same dtype",
            )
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
                array = self._comm.describe(value, not is_send)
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
                f"the split's colour {colour} is out of range",
                "pass None to join no new communicator",
            )
        if not -(2**63) <= key < 2**63:
            raise invalid(f"the split's key {key} does not fit in 64 bits")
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

    def _run(self, step: _native.Step, arrays: list[Array]) -> None:
        on_host = all(array.on_host for array in arrays)
        if not on_host and any(array.on_host for array in arrays):
            raise invalid(
                "some of the call's arrays are on the host, and some on the device",
                "put all of them in the same kind of memory",
            )
        self._comm.run([step], arrays, on_host, None)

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
