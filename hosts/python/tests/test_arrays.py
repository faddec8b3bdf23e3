import array
import contextlib
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cclkit
import numpy as np
import pytest
from jobs import run

on_each_adaptor = pytest.mark.parametrize("adaptor", ["shm", "sim"])


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, values):
        super().__init__(values)
        self.__dlpack__ = lambda stream: values.__dlpack__(stream=stream)


def on_threads(body, size, adaptor, timeout=120):
    """Ranks as threads, which meet only if each wait releases the GIL."""
    unique_id = cclkit.unique_id()

    def rank(number):
        with cclkit.Communicator(unique_id, number, size, adaptor=adaptor, timeout=timeout) as comm:
            return body(comm)

    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(rank, range(size)))


@on_each_adaptor
@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, OldDLPack])
@pytest.mark.parametrize("dtype", ["f2", "f4", "i8", "c16"])
def test_every_call_gives_the_exact_value(adaptor, wrap, dtype):
    every = np.arange(18).reshape(3, 3, 2).astype(dtype)

    def body(comm):
        rank = comm.rank
        own, before, after = every[rank], (rank - 1) % 3, (rank + 1) % 3

        def expect(expected, call):
            out = np.full_like(expected, 99)
            call(wrap(out))
            np.testing.assert_array_equal(out, expected)

        expect(every.sum(0, dtype), lambda out: comm.all_reduce(wrap(own), out))
        expect(every, lambda out: comm.all_gather(wrap(own), out))
        expect(every.sum(0, dtype)[rank], lambda out: comm.reduce_scatter(wrap(own), out))
        expect(every[:, rank].copy(), lambda out: comm.all_to_all(wrap(own), out))
        expect(every[1, rank], lambda out: comm.scatter(own if rank == 1 else None, out, root=1))
        expect(every[before], lambda out: comm.batch(sends=[(own, after)], recvs=[(out, before)]))
        expect(
            every.reshape(3, 6)[:, [0, 1, 3][rank] :][:, : rank + 1].copy(),
            lambda out: comm.all_to_all_v(wrap(own), [1, 2, 3], out, [rank + 1] * 3),
        )
        if rank == 2:
            expect(every, lambda out: comm.gather(own, out, root=2))
            expect(every.sum(0, dtype), lambda out: comm.reduce(own, out, root=2))
            expect(every[0], lambda out: comm.broadcast(out, root=0))
            expect(every[0], lambda out: comm.recv(out, 0))
        else:
            comm.gather(own, root=2)
            comm.reduce(own, root=2)
            comm.broadcast(own.copy() if rank else np.frombuffer(own.tobytes(), dtype), root=0)
        if rank == 0:
            comm.send(own, 2)
        comm.barrier()
        if part := comm.split(None if rank == 1 else 0, -rank):
            expect(every[::-2].copy(), lambda out: part.all_gather(own, out))

    on_threads(body, 3, adaptor)


def test_bytes_bools_and_the_standard_librarys_arrays_work():
    def body(comm):
        text, flags = bytearray(4), np.array([comm.rank == 0, True, False])
        numbers = array.array("i", [comm.rank, -comm.rank])
        comm.all_gather(b"ab" if comm.rank else b"cd", text)
        comm.all_reduce(flags)
        comm.all_reduce(numbers, op=" MAX ")
        comm.all_reduce(np.empty((0, 3)))
        return text, flags.tobytes(), list(numbers)

    assert on_threads(body, 2, "shm") == [(b"cdab", b"\1\1\0", [1, 0])] * 2


def test_bad_input_is_named_and_changes_nothing():
    comm, four, frozen = cclkit.Communicator.from_launcher("shm"), np.ones(4), np.ones(4)
    frozen.flags.writeable = False
    for cause, call in [
        ("neither a buffer nor", lambda: comm.all_reduce([1, 2])),
        ("not contiguous", lambda: comm.all_reduce(four[::2])),
        ("not contiguous", lambda: comm.all_reduce(OnlyDLPack(four[::2]))),
        ("read-only", lambda: comm.all_reduce(frozen)),
        ("read-only", lambda: comm.all_reduce(OnlyDLPack(frozen))),
        ("Python objects", lambda: comm.broadcast(four.astype(object), root=0)),
        ("does not share", lambda: comm.broadcast(four.astype("M8[s]"), root=0)),
        ("device -1", lambda: cclkit.Communicator(cclkit.unique_id(), 0, 1, device=-1)),
        ("64 bits", lambda: comm.split(0, 2**63)),
        ("sum is not supported for i16", lambda: comm.all_reduce(four.astype("i2"))),
        ("sum is not supported for format '>d'", lambda: comm.all_reduce(four.astype(">f8"))),
        ("unknown op 'mean'", lambda: comm.all_reduce(four, op="mean")),
        ("4 and 3 elements", lambda: comm.all_gather(four, np.ones(3))),
        ("holds f64, and the output f32", lambda: comm.all_gather(four, four.astype("f4"))),
        ("root -1", lambda: comm.broadcast(four, root=-1)),
        ("do not divide 4", lambda: comm.all_to_all_v(four, [3], four + 0, [4])),
        ("corrupted", lambda: cclkit.Communicator(b"id", 0, 1)),
        ("timeout", lambda: cclkit.Communicator.from_launcher(timeout=-1)),
        ("unknown adaptor", lambda: cclkit.Communicator.from_launcher("absent")),
        ("no option", lambda: cclkit.Communicator.from_launcher(options={"speed": 1})),
    ]:
        with pytest.raises(cclkit.Error, match=cause):
            call()
    comm.all_reduce(frozen, four)
    comm.close()
    with pytest.raises(cclkit.Error, match="closed") as caught:
        comm.barrier()
    assert caught.value.kind == "invalid argument"


def test_refused_calls_do_not_use_up_the_devices_memory():
    def mapped_bytes():
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[0]) * os.sysconf("SC_PAGESIZE")

    def refuse(times):
        for _ in range(times):
            with pytest.raises(cclkit.Error, match="its own peer"):
                comm.recv(out, 0)

    out = np.empty(64 << 20, np.uint8)
    with cclkit.Communicator.from_launcher("sim") as comm:
        refuse(1)
        before = mapped_bytes()
        refuse(40)
        assert mapped_bytes() - before < 20 * out.nbytes


def test_ctrl_c_ends_a_call_through_a_handler_that_passes_it_on():
    def body(rank, size):
        unique_id = cclkit.unique_id()
        with ThreadPoolExecutor(2) as threads:
            comm, _idle = threads.map(lambda rank: cclkit.Communicator(unique_id, rank, 2), (0, 1))
        # A dump of all threads can crash on the timer's, which is just ending.
        faulthandler.register(signal.SIGINT, file=2, all_threads=False, chain=True)
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            comm.barrier()

    run(body, 1)


def thread_names():
    for path in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):
            yield path.read_text()


def test_ctrl_c_ends_an_init():
    def body(rank, size):
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            cclkit.Communicator(cclkit.unique_id(), 0, 2)
        while "cclkit-init\n" in thread_names():
            time.sleep(0.05)

    run(body, 1, {"CCLKIT_TIMEOUT": "10000"})


@pytest.mark.parametrize(
    "command",
    [[f"{sys.prefix}/bin/cclkit"], [sys.executable, "-m", "cclkit"]],
    ids=["script", "-m"],
)
def test_the_command_starts_ranks_that_find_each_other(command):
    program = """if True:
        import array, cclkit
        with cclkit.Communicator.from_launcher() as comm:
            total = array.array("d", [comm.rank + 1])
            comm.all_reduce(total)
        raise SystemExit(total[0] != 3)"""
    subprocess.run(
        [*command, "run", "--ranks", "2", "--", sys.executable, "-c", program], check=True
    )
    assert subprocess.run([*command, "no-such-command"], capture_output=True).returncode == 2
