"""Split layers: torchrun --standalone --nproc-per-node 2 train_tensor_parallel.py [BACKEND]"""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformer import Transformer, main, train


def run(device: torch.device) -> list[float]:
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    model = Transformer().to(device)
    for block in model.blocks:
        columns = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        rows = {name: RowwiseParallel() for name in ("mix", "down")}
        parallelize_module(block, mesh, columns | rows)
    return train(model, device)


if __name__ == "__main__":
    main(run, *sys.argv[1:])
