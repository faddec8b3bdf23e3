"""One rank of a job with no accelerator, on several hosts: `calls_across_hosts.py INIT_METHOD`."""

import os
import sys

import calls
import torch.distributed as dist

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("cclkit", sys.argv[1], rank=rank, world_size=size)
calls.run_all(rank, size)
dist.destroy_process_group()
print("passed", flush=True)
