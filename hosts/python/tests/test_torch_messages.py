"""Tags and receives from any source, beyond what `calls` checks."""

import os
from datetime import timedelta

import cclkit
import pytest
import torch
import torch.distributed as dist
from calls import same, values
from jobs import run, run_group


@pytest.mark.parametrize("sender", [0, 1])
def test_a_large_tagged_message_arrives_though_the_stores_host_exits_at_once(sender):
    ports, port = os.pipe()

    def body(rank, size):
        if rank == 0:
            store = dist.TCPStore("127.0.0.1", 0, size, True, wait_for_workers=False)
            os.write(port, b"%d" % store.port)
        else:
            store = dist.TCPStore("127.0.0.1", int(os.read(ports, 9)), size)
        dist.init_process_group("cclkit", store=store, rank=rank, world_size=size)
        tensor = values(rank, 3_000_001)
        (dist.send if rank == sender else dist.recv)(tensor, 1 - rank, tag=2)
        same(tensor, values(sender, 3_000_001))
        dist.destroy_process_group()

    run(body, 2)


@pytest.mark.parametrize("tag", [0, 4])
def test_a_pending_receive_from_any_source_holds_up_nothing_on_shm(tag):
    def body(rank, size):
        inbox, total = torch.zeros(6), values(rank)
        work = dist.irecv(inbox, tag=tag) if rank == 0 else None
        dist.all_reduce(total)
        if rank == 0:
            assert not work.is_completed()
            future = work.get_future()
            dist.send(total, 2)
            same(future.wait()[0], -total)
            assert work._source_rank() == 2
        if rank == 2:
            dist.recv(inbox, 0)
            dist.send(-inbox, 0, tag=tag)

    run_group(body, 3)


@pytest.mark.parametrize("tag", [0, 4])
def test_a_receive_that_nobody_can_serve_names_the_cause(tag):
    def body(rank, size):
        short, left = dist.new_group(), dist.new_group()
        if rank == 0:
            short.set_timeout(timedelta(seconds=1))
            with pytest.raises(cclkit.Error, match=f"any rank with tag {tag}: timed out after 1s"):
                dist.recv(values(0), group=short, tag=tag)
            with pytest.raises(cclkit.Error, match="every other rank left the group"):
                dist.recv(values(0), group=left, tag=tag)
        dist.destroy_process_group(left)
        dist.barrier()

    run_group(body, 2)


def test_a_tagged_message_of_another_size_is_an_error_on_both_ranks():
    def body(rank, size):
        with pytest.raises(cclkit.Error, match=["aborted", "sent 24 bytes, and .* has 28"][rank]):
            (dist.send, dist.recv)[rank](values(rank, 6 + rank), 1 - rank, tag=1)

    run_group(body, 2)
