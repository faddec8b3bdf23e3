"""DDP jobs that lose a rank and train on. As a program: recovery.py ADAPTOR JOBS."""

import ctypes
import gc
import multiprocessing
import os
import random
import signal
import statistics
import sys
import time
from datetime import timedelta

import cclkit.torch
import torch
import torch.distributed as dist
from jobs import Job
from torch.nn.parallel import DistributedDataParallel

RANKS, STEPS_AFTER = 4, 5
LIMIT = timedelta(seconds=120)


def join(rank, size, ports):
    """Rank 0 hosts the store, as it does with `env://`."""
    if rank == 0:
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        for _ in range(size - 1):
            ports.put(store.port)
    else:
        store = dist.TCPStore("127.0.0.1", ports.get())
    dist.init_process_group("cclkit", store=store, rank=rank, world_size=size, timeout=LIMIT)


def train(model, optimizer, steps, after_step):
    wrapped = DistributedDataParallel(model)
    for _ in range(steps):
        optimizer.zero_grad()
        wrapped(torch.randn(8, 16)).square().mean().backward()
        optimizer.step()
        after_step()


def new_model(rank):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
    return model, torch.optim.SGD(model.parameters(), lr=1e-4)


def weights(model):
    return torch.cat([it.detach().flatten() for it in model.parameters()]).tolist()


def lose_a_rank(adaptor, victim, delay):
    """The seconds from the kill until every other rank has finished a step without the victim."""
    context = multiprocessing.get_context("fork")
    ports, is_training = context.SimpleQueue(), [context.Event() for _ in range(RANKS)]

    def body(rank, size):
        join(rank, size, ports)
        model, optimizer = new_model(rank)
        ends, signal_once = [], [is_training[rank].set]
        try:
            train(model, optimizer, 10**9, lambda: signal_once and signal_once.pop()())
        except RuntimeError:
            lost = cclkit.torch.shrink()
        before = weights(model)
        train(model, optimizer, STEPS_AFTER, lambda: ends.append(time.monotonic()))
        assert weights(model) != before
        place = dist.get_rank(), dist.get_world_size()
        dist.destroy_process_group()
        return lost, place, weights(model), ends[0]

    with Job(body, RANKS, {"CCLKIT_ADAPTOR": adaptor}) as job:
        assert all(event.wait(LIMIT.total_seconds()) for event in is_training)
        time.sleep(delay)
        killed = time.monotonic()
        os.kill(job.ranks[victim].pid, signal.SIGKILL)
        results = [job.result(rank) for rank in range(RANKS) if rank != victim]
    for rank, (lost, place, trained, _) in enumerate(results):
        assert (lost, place, trained) == ([victim], (rank, RANKS - 1), results[0][2])
    assert sorted(process.exitcode for process in job.ranks) == [-signal.SIGKILL, 0, 0, 0]
    return max(end for *_, end in results) - killed


class MallInfo(ctypes.Structure):
    _fields_ = [(f"field_{index}", ctypes.c_size_t) for index in range(10)]


def heap_in_use():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallInfo
    info = mallinfo2()
    mapped, in_arenas = info.field_4, info.field_7
    return mapped + in_arenas


def usage():
    gc.collect()
    with open("/proc/self/statm") as numbers:
        kibibytes = int(numbers.read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
    descriptors, threads = (len(os.listdir(f"/proc/self/{it}")) for it in ("fd", "task"))
    return descriptors, threads, heap_in_use() // 1024, kibibytes


def recover_repeatedly(adaptor, rounds):
    """The `usage` of one process after each of its recoveries. Each time it makes a new group
    with a new peer, which dies with a 4 MiB call in flight."""
    context = multiprocessing.get_context("fork")
    # PyTorch's flight recorder would still be filling its buffer, by 20 KiB in each round.
    environment = {"CCLKIT_ADAPTOR": adaptor, "TORCH_FR_BUFFER_SIZE": "0"}
    ports = context.SimpleQueue()

    def peer(*_):
        join(1, 2, ports)
        train(*new_model(1), 2, lambda: None)
        time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGKILL)

    def survivor(*_):
        (model, optimizer), held = new_model(0), []
        for _ in range(rounds):
            join(0, 2, ports)
            try:
                train(model, optimizer, 2, lambda: None)
                dist.all_reduce(torch.ones(1 << 20), async_op=True).wait()
                raise AssertionError("the call needs the peer")
            except RuntimeError:
                pass
            assert cclkit.torch.shrink() == [1]
            train(model, optimizer, 1, lambda: None)
            dist.destroy_process_group()
            held.append(usage())
        return held

    with Job(survivor, 1, environment) as job:
        for _ in range(rounds):
            with Job(peer, 1, environment):
                pass
        return job.result(0)


def assert_flat(held):
    """Takes the least of each fifth, since a thread may be on its way out."""
    size = len(held) // 5
    windows = (held[start : start + size] for start in range(0, 5 * size, size))
    fifths = [list(map(min, zip(*window, strict=True))) for window in windows]
    descriptors, threads, heap, resident = zip(*fifths, strict=True)
    print(f"by fifths: {descriptors=}, {threads=}, and in KiB {heap=}, {resident=}", flush=True)
    assert descriptors[4] <= descriptors[1] and threads[4] <= threads[1]
    assert heap[4] - heap[1] < 1024
    # Each of malloc's arenas grows when new threads first use it.
    assert resident[4] - resident[3] < 1024


def warm_up():
    """Has PyTorch import what the first optimizer needs, so that the ranks inherit it."""
    new_model(0)
    gc.freeze()


def main(adaptor, jobs):
    warm_up()
    draws, seconds, loads = random.Random(adaptor), [], []
    for _ in range(jobs):
        seconds.append(lose_a_rank(adaptor, draws.randrange(RANKS), draws.uniform(0, 0.1)))
        loads.append(os.getloadavg()[0])
    tenths = statistics.quantiles(seconds, n=10)
    print(
        f"{adaptor}: {jobs} jobs trained on, {sum(it < 2 for it in seconds)} within 2 s:",
        f"least {min(seconds):.2f} s, median {tenths[4]:.2f}, 90% {tenths[8]:.2f},",
        f"most {max(seconds):.2f}; the load was {min(loads):.1f} to {max(loads):.1f}",
        flush=True,
    )
    assert_flat(recover_repeatedly(adaptor, jobs))
    assert max(seconds) < 2


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
