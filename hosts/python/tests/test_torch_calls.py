import time
from datetime import timedelta

import calls
import cclkit
import pytest
import torch
import torch.distributed as dist
from calls import same, values
from jobs import run_group


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("adaptor", ["shm", "sim", "gloo"])
def test_every_call_gives_the_exact_value(adaptor, size):
    run_group(calls.run_all, size, adaptor)


@pytest.mark.parametrize("options", ["methods=all,features=all", "blocking=true,alignment=64"])
def test_every_call_gives_the_exact_value_on_other_kinds_of_device(options):
    run_group(calls.run_all, 2, "sim", options)


@pytest.mark.parametrize("adaptor", ["shm", "sim"])
def test_sparse_tensors_add_up(adaptor):
    def body(rank, size):
        for is_async in (False, True):
            calls.sparse_tensors_add_up(calls.World(rank, size, "cpu", is_async, False))

    run_group(body, 3, adaptor)


@pytest.mark.parametrize(
    ("backend", "cpu_backend"),
    [
        ("cpu:cclkit", "cclkit"),
        ("cuda:cclkit", "cclkit"),
        ("cpu:cclkit,cuda:cclkit", "cclkit"),
        ("cpu:gloo,cuda:cclkit", "gloo"),
        ("cuda:cclkit,cpu:gloo", "gloo"),
    ],
)
def test_cpu_tensors_go_where_the_backend_string_says(backend, cpu_backend):
    def body(rank, size):
        world = calls.World(rank, size, "cpu", True, False)
        calls.objects(world)
        calls.subgroups(world)
        calls.all_reduce_folds_every_dtype(world)
        calls.messages_pass_round_a_ring(world)
        try:
            dist.all_reduce(torch.ones(1), dist.ReduceOp.BXOR)
        except RuntimeError as error:
            return "cclkit" if isinstance(error, cclkit.Error) else "gloo"

    assert run_group(body, 2, backend=backend) == [cpu_backend] * 2


@pytest.mark.parametrize("adaptor", ["shm", "sim"])
def test_an_async_call_returns_before_its_peer_arrives(adaptor):
    def body(rank, size):
        store, tensor = dist.distributed_c10d._get_default_store(), values(rank)
        if rank == 1:
            store.wait(["started"])
        work = dist.all_reduce(tensor, async_op=True)
        future = work.get_future()
        if rank == 0:
            with pytest.raises(cclkit.Error, match="timed out"):
                work.wait(timedelta(milliseconds=20))
            assert not work.is_completed() and not future.done()
            store.set("started", "")
        while not work.is_completed():
            time.sleep(0.01)
        same(tensor, values(0) + values(1))
        assert future.wait()[0] is tensor

    run_group(body, 2, adaptor)


@pytest.mark.parametrize(("adaptor", "options"), [("shm", ""), ("sim", "features=all")])
def test_independent_transfers_work_in_any_order(adaptor, options):
    def body(rank, size):
        count, peer = 4 << 20, 1 - rank
        for sends_first in (True, False):
            inbox, total = torch.empty(count), values(rank)
            starts = [(dist.isend, values(rank, count)), (dist.irecv, inbox)]
            works = []
            for start, tensor in starts if sends_first else starts[::-1]:
                works.append(start(tensor, peer))
                dist.all_reduce(total, dist.ReduceOp.MAX)
            for work in works:
                work.wait()
            same([inbox, total], [values(peer, count), values(1)])

    run_group(body, 2, adaptor, options)


def test_groups_of_a_blocking_adaptor_run_in_program_order():
    def body(rank, size):
        groups = [dist.new_group() for _ in range(3)]
        tensors = [values(rank) for _ in range(60)]
        works = [
            dist.all_reduce(tensor, group=groups[index % 3], async_op=True)
            for index, tensor in enumerate(tensors)
        ]
        for work in works:
            work.wait()
        same(tensors, [values(0) + values(1)] * 60)

    run_group(body, 2, "sim", "blocking=true")


def test_the_short_forms_of_a_groups_methods_work():
    def body(rank, size):
        tensor = values(rank)
        dist.group.WORLD.allreduce(tensor).wait()
        dist.group.WORLD.allreduce([tensor]).wait()
        same(tensor, 2 * (values(0) + values(1)))
        tensor = values(rank)
        dist.group.WORLD.broadcast(tensor, 1).wait()
        same(tensor, values(1))
        assert dist.group.WORLD._get_backend(tensor.device).name() == dist.get_backend() == "cclkit"

    run_group(body, 2)


@pytest.mark.skipif(
    torch.__version__ < "2.16", reason="older releases split only accelerators' groups"
)
def test_split_group_keeps_the_order_of_its_ranks():
    def body(rank, size):
        group, tensor = dist.split_group(split_ranks=[[2, 0], [1]]), values(rank)
        dist.broadcast(tensor, group=group, group_src=0)
        same(tensor, values(1 if rank == 1 else 2))

    run_group(body, 3)


def test_a_group_can_be_made_again_on_the_same_store():
    def body(rank, size):
        store = dist.distributed_c10d._get_default_store()
        for _ in range(3):
            dist.destroy_process_group()
            dist.init_process_group("cclkit", store=store, rank=rank, world_size=size)
            calls.objects(calls.World(rank, size, "cpu", False, False))

    run_group(body, 2)
