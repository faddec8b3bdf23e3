"""FSDP2 on a 2-D mesh: torchrun --standalone --nproc-per-node 4 train_fsdp2.py [BACKEND]"""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformer import Transformer, main, train


def run(device: torch.device) -> list[float]:
    ranks = dist.get_world_size()
    replicas = 2 if ranks % 2 == 0 and ranks > 2 else 1
    shape = (replicas, ranks // replicas)
    mesh = init_device_mesh(device.type, shape, mesh_dim_names=("replicate", "shard"))
    model = Transformer().to(device)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    return train(model, device, dist.get_rank(), ranks)


if __name__ == "__main__":
    main(run, *sys.argv[1:])
