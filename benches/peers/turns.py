"""Times calls from Python on two ranks that torchrun has started, in turn."""

import os
import time
from collections.abc import Callable, Mapping

import torch
import torch.distributed as dist

ROUNDS = 15


def bind_to_core() -> None:
    """One core and one thread for each rank, as vLLM and DeepSpeed divide two cores."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(os.environ["LOCAL_RANK"])]])
    torch.set_num_threads(1)


def take_turns(calls: Mapping[str, Callable[[], object]], count: int) -> dict[str, list[float]]:
    """The microseconds per call in each round, as the mean of the ranks."""
    micros = torch.zeros(len(calls), ROUNDS, dtype=torch.float64)
    for turn in range(ROUNDS):
        for row, call in zip(micros, calls.values(), strict=True):
            # These also bring the ranks together.
            for _ in range(count // 10 + 1):
                call()
            start = time.perf_counter()
            for _ in range(count):
                call()
            row[turn] = (time.perf_counter() - start) * 1e6 / count
    dist.all_reduce(micros)
    return dict(zip(calls, (micros / dist.get_world_size()).tolist(), strict=True))


def check_sum(name: str, tensor: torch.Tensor, call: Callable[[], object]) -> None:
    """`call` sums `tensor` over the ranks, in place. It is zero afterwards."""
    pattern = torch.arange(tensor.numel()) % 31
    tensor.copy_(pattern + dist.get_rank())
    call()
    if not torch.equal(tensor, (2 * pattern + 1).to(tensor.dtype)):
        raise RuntimeError(f"{name} gave a wrong sum of {tensor.numel()} {tensor.dtype} elements")
    tensor.zero_()
