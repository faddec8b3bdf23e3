"""Graph capture and memory pools on the test device."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from cclkit import Error
from cclkit.torch._hooks import on_stream
from device_jobs import on_device

needs_graphs = pytest.mark.skipif(
    not hasattr(torch.accelerator, "Graph"), reason="this PyTorch has no graphs for other devices"
)


@contextmanager
def captured(device):
    graph = torch.accelerator.Graph()
    torch.accelerator.current_stream().synchronize()
    with on_stream(torch.Stream(device)):
        graph.capture_begin()
        try:
            yield graph
        finally:
            graph.capture_end()


def train_step(weights, inputs, targets, rank, size):
    """Data-parallel descent on a linear model, whose weights then go round the ring and to all."""
    gradient = (weights * inputs - targets) * inputs
    dist.all_reduce(gradient, dist.ReduceOp.AVG, async_op=True).wait()
    weights.add_(gradient, alpha=-0.125)
    own, from_left = weights * inputs, torch.empty_like(weights)
    ring = [
        dist.P2POp(dist.isend, own, (rank + 1) % size),
        dist.P2POp(dist.irecv, from_left, (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    gathered = [torch.empty_like(weights) for _ in range(size)]
    dist.all_gather(gathered, from_left)
    return gathered


@needs_graphs
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("connects", ""),
        ("independent", ""),
        ("enqueues", "methods=capture+adopt_stream+events+scale"),
    ],
)
def test_a_captured_step_matches_eager_mode_over_100_replays(kind, options):
    def body(rank, size, device):
        replayed, eager, inputs, targets = (torch.zeros(33, device=device) for _ in range(4))
        with captured(device) as graph:
            results = train_step(replayed, inputs, targets, rank, size)
        assert not replayed.cpu().any()
        random = torch.Generator().manual_seed(rank)
        for _ in range(100):
            batch = torch.rand(33, generator=random)
            inputs.copy_(batch)
            targets.copy_(3 * batch)
            graph.replay()
            expected = train_step(eager, inputs, targets, rank, size)
            for found, wanted in zip([replayed, *results], [eager, *expected], strict=True):
                assert torch.equal(found.cpu(), wanted.cpu())
        assert (replayed.cpu() - 3).abs().max() < 0.2

    on_device(body, 2, kind, options=options)


@needs_graphs
def test_a_first_call_is_captured_on_nccl_and_replayed_between_eager_calls():
    def body(rank, size, device):
        values, swapped = torch.zeros(size, device=device), torch.zeros(size, device=device)
        with captured(device) as graph:
            dist.all_reduce(values, async_op=True).get_future().wait()
            dist.all_to_all_single(swapped, values)
        for step in range(3):
            values.copy_(torch.arange(size) + step)
            graph.replay()
            dist.all_reduce(swapped)
            assert swapped.tolist() == [size * sum(range(step, step + size))] * size

    on_device(body, 2, "nccl")


@needs_graphs
@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("enqueues", "ops=sum", "all_reduce of f32 with max .* emulated"),
        ("enqueues", "without=capture", "all_reduce .* does not declare capture"),
        ("blocks", "", "all_reduce .* does not declare capture"),
        ("no_streams", "", "all_reduce .* cannot use the stream"),
    ],
)
def test_a_call_that_cannot_be_captured_is_named_and_harms_nothing(kind, options, cause):
    def body(rank, size, device):
        values = torch.full((3,), float(rank), device=device)
        with captured(device):
            with pytest.raises(Error, match=cause):
                dist.all_reduce(values, dist.ReduceOp.MAX)
            with pytest.raises(Error, match="barrier cannot be captured"):
                dist.barrier()
            with pytest.raises(Error, match="with a tag"):
                dist.isend(values, 1 - rank, tag=1)
        dist.all_reduce(values, dist.ReduceOp.MAX)
        assert values.tolist() == [1, 1, 1]

    on_device(body, 2, kind, options=options)


@pytest.mark.parametrize("kind", ["enqueues", "blocks", "nccl"])
def test_a_pool_is_registered_from_any_thread(kind):
    def body(rank, size, device):
        # Only CUDA's allocator has pools. This has the two members that a backend reads.
        def pool_of(number, *tensors):
            segments = [
                {"device": rank, "address": it.data_ptr(), "total_size": it.nbytes}
                for it in tensors
            ]
            return SimpleNamespace(id=(0, number), snapshot=lambda: segments)

        backend, values = dist.group.WORLD._get_backend(device), torch.ones(256, device=device)
        assert backend.mem_allocator is None
        pool = pool_of(1, values)
        thread = threading.Thread(target=backend.register_mem_pool, args=(pool,))
        thread.start()
        thread.join()
        dist.all_reduce(values)
        backend.deregister_mem_pool(pool)
        with pytest.raises(Error, match="not registered"):
            backend.deregister_mem_pool(pool)
        if kind != "blocks":
            # So the segments do reach the adaptor.
            with pytest.raises(Error, match="not device memory"):
                backend.register_mem_pool(pool_of(2, torch.ones(4)))
        backend.register_mem_pool(pool, symm=True)
        dist.all_reduce(values)
        assert values.tolist() == [4] * 256

    on_device(body, 2, kind)
