"""Times all_reduce from PyTorch on Gloo and on cclkit in turn, one call at a time.

    torchrun --nproc-per-node 2 torch_sweep.py BYTES...

Rank 0 prints "BACKEND/BYTES MICROSECONDS", the median call, for each round.
"""

import statistics
import sys
import time

import torch
import torch.distributed as dist

ROUNDS = 5


def median_call(group: dist.ProcessGroup, size: int) -> float:
    values = torch.zeros(size // 4)
    times = []
    dist.barrier(group)
    for _ in range(10 if size > 1 << 20 else 200):
        start = time.perf_counter()
        dist.all_reduce(values, group=group)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    dist.init_process_group("gloo")
    groups = {backend: dist.new_group(backend=backend) for backend in ("gloo", "cclkit")}
    for size in map(int, sys.argv[1:]):
        for _ in range(ROUNDS):
            for backend, group in groups.items():
                micros = median_call(group, size)
                if dist.get_rank() == 0:
                    print(f"{backend}/{size} {micros}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
