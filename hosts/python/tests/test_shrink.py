import array
import multiprocessing
import os
import signal
from datetime import timedelta

import cclkit
import cclkit.torch
import pytest
import recovery
import torch
import torch.distributed as dist
from jobs import Job, run_group

on_each_adaptor = pytest.mark.parametrize("adaptor", ["shm", "sim"])
FORK = multiprocessing.get_context("fork")
needs_shrink_group = pytest.mark.skipif(
    cclkit.torch._release.current() < cclkit.torch._release.PYTHON_BACKENDS,
    reason="this PyTorch cannot shrink a group that is written in Python",
)


def total(value, group=None):
    tensor = torch.tensor([value])
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def results_without(victim, body, size, adaptor):
    ports = FORK.SimpleQueue()

    def joined(rank, size):
        recovery.join(rank, size, ports)
        return body(rank)

    with Job(joined, size, {"CCLKIT_ADAPTOR": adaptor}) as job:
        return [job.result(rank) for rank in range(size) if rank not in victim]


@on_each_adaptor
def test_arrays_go_on_without_a_dead_rank(adaptor):
    ids = FORK.SimpleQueue()

    def body(rank, size):
        if rank == 0:
            id = cclkit.unique_id()
            for _ in range(size):
                ids.put(id)
        comm = cclkit.Communicator(ids.get(), rank, size, adaptor=adaptor)
        if rank == 1:
            die()
        with pytest.raises(cclkit.Error):
            comm.barrier()
        with pytest.raises(cclkit.Error, match="timeout"):
            comm.shrink(timeout=-1)
        with comm.shrink() as comm:
            values = array.array("i", [rank])
            comm.all_reduce(values)
            return comm.rank, comm.lost_ranks, values[0]

    with Job(body, 3) as job:
        assert [job.result(0), job.result(2)] == [(0, [1], 2), (1, [1], 2)]


@pytest.mark.parametrize(("adaptor", "victim"), [("shm", 0), ("sim", 2)])
def test_ddp_trains_on(adaptor, victim):
    recovery.warm_up()
    recovery.lose_a_rank(adaptor, victim, 0.01)


def test_the_store_moves_as_its_hosts_die_and_new_groups_use_it():
    def body(rank):
        for victim in range(2):
            # Those who wait in a group of live ranks are released too.
            part = dist.new_group([1, 2] if victim == 0 else [0, 1, 2])
            dist.barrier()
            if rank == victim:
                die()
            with pytest.raises(cclkit.Error):
                total(1, part if rank == 2 else None)
            assert cclkit.torch.shrink() == [0]
        result = dist.get_rank(), total(rank, dist.new_group())
        dist.barrier()
        return result

    assert results_without([0, 1], body, 4, "shm") == [(0, 5), (1, 5)]


def test_a_late_rank_is_left_out_and_told_so():
    has_gone_on = FORK.Event()

    def body(rank):
        if rank == 2:
            has_gone_on.wait()
            with pytest.raises(cclkit.Error, match="this rank is excluded"):
                cclkit.torch.shrink()
            return None
        lost = cclkit.torch.shrink(timeout=timedelta(seconds=5))
        has_gone_on.set()
        return lost, total(1)

    assert results_without([], body, 3, "shm") == [([2], 2), ([2], 2), None]


@needs_shrink_group
@on_each_adaptor
def test_shrink_group_goes_on_without_the_host_of_the_store(adaptor):
    def body(rank):
        if rank == 0:
            die()
        with pytest.raises(cclkit.Error):
            total(1)
        dist.shrink_group([0], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        result = dist.get_rank(), total(rank)
        dist.barrier()
        return result

    assert results_without([0], body, 3, adaptor) == [(0, 3), (1, 3)]


@needs_shrink_group
def test_shrink_group_leaves_a_live_rank_out_of_a_healthy_group():
    def body(rank, size):
        part = dist.new_group()
        in_part = None if rank == 1 else total(rank, dist.shrink_group([1], part))
        return in_part, total(1)

    assert run_group(body, 3, "shm") == [(2, 3), (None, 3), (2, 3)]
