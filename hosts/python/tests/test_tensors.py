import cclkit
import pytest
import torch
import torch.distributed as dist
from jobs import run, run_group


def direct_calls(body):
    unique_id = cclkit.unique_id()

    def rank(number, size):
        with cclkit.Communicator(unique_id, number, size, adaptor="shm") as comm:
            body(comm)

    run(rank, 2)


def test_a_communicator_takes_tensors_of_every_kind():
    def body(comm):
        for dtype in torch.float32, torch.bfloat16, torch.int64, torch.complex64, torch.bool:
            whole = (torch.arange(12) % 5 * comm.rank).to(dtype)
            expected = whole.clone()
            expected[3:9] = (torch.arange(3, 9) % 5).to(dtype)
            comm.all_reduce(whole[3:9].view(2, 1, 3))
            assert torch.equal(whole, expected), dtype

        frozen, gathered = torch.nn.Parameter(torch.tensor(comm.rank + 1.0), False), torch.empty(2)
        comm.all_gather(frozen, gathered)
        assert gathered.tolist() == [1, 2]
        comm.all_reduce(gathered.numpy(), gathered, op="max")
        comm.all_reduce(torch.empty(0, 3))

        copy = gathered._lazy_clone()
        comm.all_reduce(copy)
        assert (gathered.tolist(), copy.tolist()) == ([1, 2], [2, 4])

    direct_calls(body)


def test_a_communicator_refuses_tensors_whose_memory_is_not_their_value():
    def body(comm):
        for cause, tensor in [
            ("negated view", torch.ones(1, dtype=torch.complex64).conj().imag),
            ("conjugate", torch.ones(2, dtype=torch.complex64).conj()),
            ("require gradient", torch.ones(2, requires_grad=True)),
            ("layout", torch.ones(2).to_sparse()),
            ("not contiguous", torch.ones(2, 2).t()),
            ("not contiguous", torch.ones(1).expand(2)),
        ]:
            with pytest.raises(cclkit.Error, match=cause):
                comm.all_reduce(tensor)

    direct_calls(body)


def test_the_backends_commonest_calls_skip_its_general_path():
    def body(rank, size):
        from cclkit.torch._group import Group

        general, taken = Group._start_collective, []
        Group._start_collective = lambda *arguments: taken.append(1) or general(*arguments)
        values, gathered, part = torch.full([2], rank + 1.0), torch.empty(4), torch.empty(2)
        dist.all_gather_into_tensor(gathered, values)
        dist.reduce_scatter_tensor(part, gathered, dist.ReduceOp.AVG)
        dist.broadcast(values, 1)
        dist.all_reduce(values)
        assert (part.tolist(), values.tolist(), taken) == ([rank + 1] * 2, [4, 4], [])

        dist.all_reduce(gathered[::2])
        assert (gathered.tolist(), taken) == ([2, 1, 4, 2], [1])

    run_group(body, 2)
