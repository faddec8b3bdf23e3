"""A plain Jittor script: mpirun -np 2 python -m cclkit.jittor train_jittor.py [LOSSES.json]"""

import json
import sys
from pathlib import Path
from typing import Any

import jittor as jt
import numpy as np
from jittor import nn
from jittor.dataset import Dataset

random = np.random.default_rng(0)


class Points(Dataset):
    def __init__(self) -> None:
        super().__init__(batch_size=16)
        self.inputs = random.standard_normal((320, 4)).astype("float32")
        self.set_attrs(total_len=len(self.inputs))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.inputs[index], np.abs(self.inputs[index, :1])


model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))
for layer in (model[0], model[3]):
    for parameter in layer.parameters():
        parameter.assign(jt.array(random.uniform(-0.5, 0.5, tuple(parameter.shape)).astype("f4")))
optimizer = nn.SGD(model.parameters(), lr=0.05)

losses = []
for inputs, targets in Points():
    loss = nn.mse_loss(model(inputs), targets)
    optimizer.step(loss)
    losses.append((loss.mpi_all_reduce("mean") if jt.in_mpi else loss).item())

if jt.rank == 0:
    print(f"on {jt.world_size} ranks, the loss went from {losses[0]:.4f} to {losses[-1]:.4f}")
    for path in sys.argv[1:]:
        Path(path).write_text(json.dumps({"ranks": jt.world_size, "losses": losses}))
