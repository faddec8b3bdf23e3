"""Data parallelism: torchrun --standalone --nproc-per-node 2 train_ddp.py [BACKEND]"""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformer import Transformer, main, train


def run(device: torch.device) -> list[float]:
    # Small buckets, so that even this model communicates while its backward pass goes on.
    model = DistributedDataParallel(Transformer().to(device), bucket_cap_mb=0.03)
    return train(model, device, dist.get_rank(), dist.get_world_size())


if __name__ == "__main__":
    main(run, *sys.argv[1:])
