"""A plain Paddle script, which sums a tensor across the ranks."""

import paddle
import paddle.distributed as dist

dist.init_parallel_env()
values = paddle.to_tensor([1.0, 10.0, 100.0]) * (dist.get_rank() + 1)
dist.all_reduce(values)
print(f"rank {dist.get_rank()} on {paddle.get_device()}: {values.tolist()}")
