import os
import signal
import threading
import time
from datetime import timedelta

import cclkit
import pytest
import torch
import torch.distributed as dist
from calls import same, values
from jobs import Job, in_group, run, run_group
from torch.distributed import ReduceOp
from torch.nn.parallel import DistributedDataParallel

on_each_adaptor = pytest.mark.parametrize("adaptor", ["shm", "sim", "gloo"])
SHORT = timedelta(seconds=1)


def until_rank_0_has_failed(rank):
    store = dist.distributed_c10d._get_default_store()
    store.set("failed", "") if rank == 0 else store.wait(["failed"])


@on_each_adaptor
def test_a_refused_call_names_the_cause_and_changes_nothing(adaptor):
    def body(rank, size):
        six, peer = values(rank), 1 - rank
        batch = [dist.P2POp(dist.isend, six, peer), dist.P2POp(dist.irecv, six + 0, group_peer=2)]
        for cause, call in {
            "BXOR is not supported for torch.float32": lambda: dist.all_reduce(six, ReduceOp.BXOR),
            "AVG is not supported for torch.bool": lambda: dist.all_reduce(
                six.bool(), ReduceOp.AVG
            ),
            "MAX is not supported for sparse": lambda: dist.all_reduce(
                six.to_sparse(), ReduceOp.MAX
            ),
            "sparse tensor differs": lambda: dist.all_reduce(six[rank:].to_sparse()),
            "overlap in memory": lambda: dist.all_reduce(torch.ones(1).expand(3)),
            "peer 2 is out of range": lambda: dist.batch_isend_irecv(batch),
            "empty message": lambda: dist.recv(six[:0]),
            "its own peer": lambda: dist.isend(six, rank).wait(),
            "root 2 is out of range": lambda: dist.broadcast(six, group_src=2),
            "not 6 for each of 2": lambda: dist.all_gather_into_tensor(torch.zeros(11), six),
            "float64": lambda: dist.all_gather_into_tensor(torch.zeros(12).double(), six),
            "3 tensors for 2 ranks": lambda: dist.all_gather([six + 0] * 3, six),
            "do not divide": lambda: dist.all_to_all_single(six + 0, six, [3, 3], [3, 4]),
        }.items():
            with pytest.raises(cclkit.Error, match=cause):
                call()
        dist.all_reduce(six)
        same(six, values(0) + values(1))

    run_group(body, 2, adaptor)


def test_a_missing_plugin_and_an_old_pytorch_are_named(tmp_path):
    def body(rank, size):
        with pytest.raises(cclkit.Error, match=r"unknown adaptor .*absent.*shm"):
            in_group(None, tmp_path)(rank, size)
        torch.__version__ = "2.8.0+cpu"
        with pytest.raises(cclkit.Error, match=r"needs PyTorch 2\.9 or newer, and this is 2\.8"):
            in_group(None, tmp_path)(rank, size)

    run(body, 1, {"CCLKIT_ADAPTOR": "absent"})


@on_each_adaptor
def test_a_time_out_names_the_late_rank(adaptor):
    def body(rank, size):
        groups = [dist.new_group() for _ in range(3)]
        if rank == 0:
            groups[0].set_timeout(SHORT)
            groups[1].set_timeout(SHORT)
            for call in (
                lambda: dist.all_reduce(values(0), group=groups[0]),
                lambda: (
                    dist.all_reduce(values(0), group=groups[1], async_op=True).get_future().wait()
                ),
                lambda: groups[2].monitored_barrier(SHORT),
            ):
                with pytest.raises(
                    RuntimeError, match="timed out after 1s: rank 1 has not reached"
                ):
                    call()
        until_rank_0_has_failed(rank)

    run_group(body, 2, adaptor)


def test_a_time_out_explains_the_order_of_transfers():
    def body(rank, size):
        dist.barrier()
        dist.group.WORLD.set_timeout(3 * SHORT)
        works = [dist.isend(values(rank), 1 - rank), dist.irecv(values(rank), 1 - rank)]
        with pytest.raises(cclkit.Error, match="must not both send first"):
            works[0].wait()

    run_group(body, 2, "sim")


@on_each_adaptor
def test_an_abort_ends_the_wait_on_every_rank(adaptor):
    def body(rank, size):
        dist.barrier()
        if rank == 0:
            threading.Timer(2, dist.distributed_c10d._abort_process_group).start()
        with pytest.raises(cclkit.Error, match="aborted"):
            dist.recv(values(rank), 1 - rank)
        while rank == 0 and dist.is_initialized():
            time.sleep(0.01)

    run_group(body, 2, adaptor)


@on_each_adaptor
@pytest.mark.parametrize("is_async", [False, True])
def test_ctrl_c_ends_a_wait(adaptor, is_async):
    def body(rank, size):
        if rank == 0:
            threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                dist.all_reduce(values(0), async_op=is_async).wait()
            dist.group.WORLD.abort()
        until_rank_0_has_failed(rank)

    run_group(body, 2, adaptor)


def test_a_programs_own_handler_of_ctrl_c_lets_the_call_finish():
    def body(rank, size):
        seen, tensor = [], values(rank)
        signal.signal(signal.SIGINT, lambda *_: seen.append(rank))
        dist.barrier()
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        time.sleep(2 * rank)
        dist.all_reduce(tensor)
        same(tensor, values(0) + values(1))
        while not seen:
            time.sleep(0.01)

    run_group(body, 2)


def seconds_until_a_killed_rank_is_named(adaptor, folder):
    """Kills rank 1 of 3 in training, while its data loader's workers live on."""

    def body(rank, size):
        model = DistributedDataParallel(torch.nn.Linear(8, 1))
        batches = iter(torch.utils.data.DataLoader(torch.ones(1 << 20, 8), num_workers=2))
        try:
            for step, batch in enumerate(batches):
                if step == 5 and rank == 1:
                    workers = [worker.pid for worker in batches._workers]
                    for worker in workers:
                        os.kill(worker, signal.SIGSTOP)
                    (folder / "killed").write_text(" ".join(map(str, [time.monotonic(), *workers])))
                    os.kill(os.getpid(), signal.SIGKILL)
                model(batch).sum().backward()
        except RuntimeError as error:
            return time.monotonic(), str(error)

    with Job(in_group(body, folder), 3, {"CCLKIT_ADAPTOR": adaptor}) as job:
        try:
            outcomes = [job.result(rank) for rank in (0, 2)]
        finally:
            killed, *workers = (folder / "killed").read_text().split()
            for worker in workers:
                os.kill(int(worker), signal.SIGKILL)
    for _, text in outcomes:
        assert "rank 1 " in text, text
    return max(raised for raised, _ in outcomes) - float(killed)


@on_each_adaptor
def test_a_killed_rank_is_named(adaptor, tmp_path):
    seconds_until_a_killed_rank_is_named(adaptor, tmp_path)
