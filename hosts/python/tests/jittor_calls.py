"""Each collective and its gradient, on two ranks under `python -m cclkit.jittor`."""

import jittor as jt
import numpy as np
from cclkit.jittor._environment import choose_device

assert jt.world_size == 2
rank = jt.rank
x, weight = jt.array(np.float32([rank + 1])), jt.array(np.float32([10**rank]))
for result, value, gradient in [
    (x.mpi_all_reduce(), 3, 11),
    (x.mpi_broadcast(1), 2, 11 * rank),
    (x.mpi_reduce("add", 1), 3 * rank, 10),
]:
    assert result.item() == value
    assert jt.grad(result * weight, x).item() == gradient

array = np.full(3, rank)
jt.mpi.broadcast(array, 1)
jt.mpi.mpi_barrier()
assert array.tolist() == [1, 1, 1]
assert jt.single_process_scope()(lambda: x.mpi_all_reduce().item())() == [1, None][rank]

environment = {"CUDA_VISIBLE_DEVICES": "2, 3"}
choose_device(environment, jt.mpi.local_rank())
assert environment["CUDA_VISIBLE_DEVICES"] == "23"[rank]
