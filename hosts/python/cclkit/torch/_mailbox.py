"""Sends and receives, with the tags and the receives from any source that no adaptor has.

An untagged message always goes through the adaptor, since its sender cannot know how it will be
received. A receive from any source asks the ranks which of them has sent one, and then becomes a
plain receive. A tagged message goes through PyTorch's store, where later ones can pass it.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import threading
import time
import weakref
from collections import Counter
from collections.abc import Generator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import torch

from cclkit._error import Error, invalid, unsupported
from cclkit.torch import _collectives as calls
from cclkit.torch._batch import Batch
from cclkit.torch._call import Call
from cclkit.torch._capture import refuse_host_message
from cclkit.torch._engine import Engine
from cclkit.torch._hooks import on_stream
from cclkit.torch._host_work import HostWork
from cclkit.torch._work import submit

# `TCPStore` refuses a value over 8 MiB.
_CHUNK_BYTES = 4 << 20
_SHORTEST_PAUSE, _LONGEST_PAUSE = 50e-6, 10e-3

# It yields whenever it has to wait, and returns a receive's source.
Steps = Generator[None, None, int | None]

_mailboxes: weakref.WeakSet[Mailbox] = weakref.WeakSet()


@dataclass
class _Pending:
    title: str
    steps: Steps
    outcome: Future[int | None] = field(default_factory=Future)
    started: float = field(default_factory=time.monotonic)


class Mailbox:
    def __init__(self, engine: Engine, store: Any, may_host_store: bool) -> None:
        self._engine, self._shared_store, self._may_host_store = engine, store, may_host_store
        # By peer and tag.
        self._sent: Counter[tuple[int, int]] = Counter()
        self._received: Counter[tuple[int, int]] = Counter()
        # Untagged receives that are not with the adaptor yet. Later ones must not pass them.
        self.unmatched = 0
        self._changed = threading.Condition()
        self._pending: list[_Pending] = []
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._last_source = -1
        # What one pass over the pending calls has seen, so that the oldest receive matches first.
        self._senders: dict[int, tuple[int, bool]] = {}
        self._absent: set[tuple[int, int]] = set()

    @functools.cached_property
    def _store(self) -> Any:
        # A connection of its own, since the program may be blocked in the shared one.
        return self._shared_store.clone()

    def keep_order(self) -> None:
        """Where the adaptor takes calls in one order, a receive keeps its place in it."""
        if self.unmatched and not self._engine.transfers_are_independent:
            self._wait_for_matches()

    def _wait_for_matches(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.unmatched)

    def send(self, tensor: torch.Tensor, peer: int, tag: int, batch: Batch | None) -> Any:
        call = self._call_for(tensor, tag, batch)
        calls.send(call, tensor, peer)
        if tag == 0:
            self.keep_order()
            return batch or submit(call, True)
        refuse_host_message(call)
        return _now_or_with(batch, lambda: self._send_tagged(tensor, peer, tag))

    def recv(self, tensor: torch.Tensor, peer: int | None, tag: int, batch: Batch | None) -> Any:
        engine = self._engine
        if peer is None and tag == 0 and not tensor.numel():
            raise unsupported(
                "an empty message with no tag cannot be received from any source",
                "give it a tag, or one element",
            )
        call = self._call_for(tensor, tag, batch if peer is not None else None)
        calls.recv(call, tensor, engine.rank if peer is None else peer)
        if tag == 0 and peer is not None and (batch or not self.unmatched or not tensor.numel()):
            if not batch:
                work = submit(call, True)
                self._received[peer, 0] += bool(tensor.numel())
                return work
            self._wait_for_matches()
            batch.actions.append(lambda: self._received.update([(peer, 0)] * bool(tensor.numel())))
            return batch
        refuse_host_message(call)
        stream = None if tensor.is_cpu else torch.accelerator.current_stream(tensor.device.index)
        source = "any rank" if peer is None else f"rank {peer}"
        steps = (self._recv_tagged if tag else self._recv_untagged)(tensor, peer, tag, stream)

        def start() -> HostWork:
            with self._changed:
                self.unmatched += tag == 0
                return self._add(f"the receive from {source} with tag {tag}", steps, [tensor])

        return _now_or_with(batch, start)

    def close(self) -> None:
        """Waits until the tagged sends have been received."""
        self._is_closed = True
        if thread := self._thread:
            thread.join()

    def _call_for(self, tensor: torch.Tensor, tag: int, batch: Batch | None) -> Call:
        """A tagged message is built too, only so that it passes the same checks."""
        if tag != 0 and self._engine.comm.is_strict:
            raise unsupported(
                f"a message with tag {tag} passes through host memory, which strict mode refuses",
                "pass no tag, or use a separate group for each kind of message; "
                "or unset CCLKIT_STRICT, which turns on strict mode",
            )
        if batch and tag == 0:
            return batch.call_on(self._engine, tensor.device)
        return Call(self._engine, tensor.device)

    def _send_tagged(self, tensor: torch.Tensor, peer: int, tag: int) -> HostWork:
        self._engine.comm.check()
        dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        with self._changed:
            key = _key(self._engine.rank, peer, tag, self._sent[peer, tag])
            self._sent[peer, tag] += 1
        chunks = _chunks(key, dense.nbytes)
        for name, start, size in chunks:
            self._store.set(name, ctypes.string_at(dense.data_ptr() + start, size))
        self._store.set(key, str(dense.nbytes))

        def until_received() -> Steps:
            while self._store.check([key]):
                if self._has_left(peer):
                    raise Error(
                        f"rank {peer} left the group without receiving the message", "remote"
                    )
                yield
            for name, *_ in reversed(chunks):
                self._store.delete_key(name)
            return None

        return self._add(f"the send to rank {peer} with tag {tag}", until_received(), [tensor])

    def _recv_tagged(self, tensor: torch.Tensor, peer: int | None, tag: int, stream: Any) -> Steps:
        source = yield from self._match(peer, tag)
        key = _key(source, self._engine.rank, tag, self._received[source, tag] - 1)
        if (sent := int(self._store.get(key))) != tensor.nbytes:
            raise invalid(
                f"rank {source} sent {sent} bytes, and the tensor has {tensor.nbytes}",
                "a send and its receive must have the same size",
            )
        dense, chunks = (
            torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"),
            _chunks(key, sent),
        )
        for name, start, size in chunks:
            ctypes.memmove(dense.data_ptr() + start, self._store.get(name), size)
        self._store.delete_key(key)
        with on_stream(stream), torch.inference_mode():
            tensor.data.copy_(dense)
            if stream is not None:
                stream.synchronize()
        # The store may end with this process, so the sender must be through with it.
        while self._may_host_store and self._store.check([chunks[0][0]]):
            if self._has_left(source):
                break
            yield
        return source

    def _recv_untagged(self, tensor: torch.Tensor, peer: int | None, _: int, stream: Any) -> Steps:
        try:
            source = yield from self._match(peer, 0)
            with on_stream(stream):
                call = Call(self._engine, tensor.device)
                calls.recv(call, tensor, source)
                has_finished = submit(call, True).probe()
        finally:
            with self._changed:
                self.unmatched -= 1
                self._changed.notify_all()
        while not has_finished():
            yield
        return source

    def _match(self, peer: int | None, tag: int) -> Generator[None, None, int]:
        """Waits for a message, and returns its source."""
        rank, size = self._engine.rank, self._engine.size
        while not self._is_closed:
            # Each rank has its turn at being first, so that a busy one starves no other.
            turns = [(self._last_source + step) % size for step in range(1, size + 1)]
            sources = [other for other in turns if other != rank] if peer is None else [peer]
            for source in sources:
                if self._has_message(source, tag):
                    self._received[source, tag] += 1
                    self._last_source = source
                    return source
                self._absent.add((source, tag))
            if all(map(self._has_left, sources)):
                who = "every other rank" if peer is None else f"rank {peer}"
                raise Error(f"{who} left the group without sending the message", "remote")
            yield
        raise Error("the process group was destroyed before the message arrived", "cancelled")

    def _has_message(self, source: int, tag: int) -> bool:
        if (source, tag) in self._absent:
            return False
        taken = self._received[source, tag]
        if tag == 0:
            return self._senders.get(source, (0, False))[0] > taken
        return bool(self._store.check([_key(source, self._engine.rank, tag, taken)]))

    def _has_left(self, rank: int) -> bool:
        return self._senders.get(rank, (0, False))[1]

    def _add(self, title: str, steps: Steps, outputs: list[torch.Tensor]) -> HostWork:
        pending = _Pending(title, steps)
        with self._changed:
            self._pending.append(pending)
            self._changed.notify_all()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="cclkit-mail", daemon=True)
                self._thread.start()
                _mailboxes.add(self)
        return HostWork(pending.outcome, outputs)

    def _run(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            with self._changed:
                self._pending = [it for it in self._pending if not it.outcome.done()]
                if not self._pending:
                    self._thread = None
                    return
                seen = list(self._pending)
            self._absent.clear()
            with contextlib.suppress(Error):  # Each call gets the error in its turn.
                self._senders = self._engine.comm.senders(self.unmatched > 0)
            for pending in seen:
                self._advance(pending)
            with self._changed:
                if len(self._pending) > len(seen) or any(it.outcome.done() for it in seen):
                    pause = _SHORTEST_PAUSE
                else:
                    self._changed.wait(pause)
                    pause = min(pause * 1.5, _LONGEST_PAUSE)

    def _advance(self, pending: _Pending) -> None:
        comm = self._engine.comm
        try:
            next(pending.steps)
            comm.check()
            if time.monotonic() - pending.started > comm.timeout:
                raise Error(
                    f"timed out after {comm.timeout:g}s waiting for the peer of a send or receive; "
                    "the process group's `timeout` sets this limit",
                    "timeout",
                )
        except StopIteration as end:
            pending.outcome.set_result(end.value)
        except Exception as cause:
            pending.steps.close()
            error = self._fail(cause if isinstance(cause, Error) else Error(str(cause), "system"))
            pending.outcome.set_exception(Error(f"{pending.title}: {error}", error.kind))

    def _fail(self, error: Error) -> Error:
        """Ends the group, as any call that fails halfway does. An earlier failure is the cause."""
        try:
            self._engine.comm.check()
        except Error as earlier:
            return earlier
        if not self._is_closed:
            with contextlib.suppress(Error):
                self._engine.comm.abort()
        return error


@atexit.register
def _close_mailboxes() -> None:
    # A thread that is inside PyTorch when the interpreter ends aborts the process.
    for mailbox in list(_mailboxes):
        mailbox.close()


def _now_or_with(batch: Batch | None, start: Any) -> Any:
    if batch is None:
        return start()
    batch.actions.append(start)
    return batch


def _key(source: int, target: int, tag: int, number: int) -> str:
    return f"{source}>{target}/{tag}/{number}"


def _chunks(key: str, size: int) -> list[tuple[str, int, int]]:
    """Each one's key, start and size. An empty message has one too."""
    starts = range(0, max(size, 1), _CHUNK_BYTES)
    return [(f"{key}/{start}", start, min(_CHUNK_BYTES, size - start)) for start in starts]
