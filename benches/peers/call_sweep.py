"""Times a 4-byte all_reduce from Python, beside the least that such a call could cost.

torchrun --nproc-per-node 2 call_sweep.py RESULTS.json
"""

import json
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import cclkit
import torch
import torch.distributed as dist
from turns import bind_to_core, check_sum, take_turns


class Finished(dist.Work):
    def wait(self, timeout: timedelta | None = None) -> bool:
        return True


class Idle(torch._C._distributed_c10d.Backend):
    """A backend of the same kind as cclkit's, which does nothing."""

    finished = Finished()

    def allreduce(self, tensors: Any, opts: Any) -> Finished:
        return self.finished

    def getBackendName(self) -> str:
        return "idle"


def main() -> None:
    bind_to_core()
    dist.init_process_group("gloo")
    dist.Backend.register_backend("idle", lambda _, rank, size, __: Idle(rank, size), devices="cpu")
    ours, idle = (dist.new_group(backend=name) for name in ("cclkit", "idle"))
    ids = [cclkit.unique_id()]
    dist.broadcast_object_list(ids)
    tensor = torch.zeros(1)
    array = tensor.numpy()
    with cclkit.Communicator(ids[0], dist.get_rank(), 2, adaptor="shm") as comm:
        sums: dict[str, Callable[[], object]] = {
            "tensor": lambda: comm.all_reduce(tensor),
            "array": lambda: comm.all_reduce(array),
            "cclkit backend": lambda: dist.all_reduce(tensor, group=ours),
        }
        floors = {
            "idle backend": lambda: dist.all_reduce(tensor, group=idle),
            "add_": lambda: tensor.add_(tensor),
        }
        micros = take_turns({**sums, **floors}, 3000)
        for name, call in sums.items():
            check_sum(name, tensor, call)
    if dist.get_rank() == 0:
        Path(sys.argv[1]).write_text(json.dumps(micros))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
