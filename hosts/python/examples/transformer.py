"""The small transformer, its data and the training loop that the examples share."""

import os
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn

VOCABULARY, LENGTH, WIDTH, HEAD_WIDTH = 32, 8, 32, 8
# It divides among 1, 2, 3, 4, 6, 8 or 12 ranks.
BATCH = 24


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    """It starts from the same weights in every process."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(tokens)))


def counting(step: int) -> Tensor:
    """A batch of sequences that count upwards from random starts."""
    starts = torch.randint(VOCABULARY, (BATCH, 1), generator=torch.Generator().manual_seed(step))
    return (starts + torch.arange(LENGTH + 1)) % VOCABULARY


def train(
    model: nn.Module, device: torch.device, part: int = 0, parts: int = 1, steps: int = 20
) -> list[float]:
    """Trains on one part of each batch, and returns the losses of the whole batches."""
    if BATCH % parts:
        raise SystemExit(f"a batch of {BATCH} does not divide among {parts} ranks")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    losses = []
    for step in range(steps):
        tokens = counting(step).chunk(parts)[part].to(device)
        logits = model(tokens[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        mean = loss.detach().clone()
        if parts > 1:
            dist.all_reduce(mean, dist.ReduceOp.AVG)
        losses.append(mean.item())
    return losses


def main(
    run: Callable[[torch.device], list[float]], backend: str = "cclkit", store: str = "env://"
) -> None:
    """Trains on this rank's accelerator, or else the CPU, and compares with one process."""
    device = torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        device = torch.device(
            accelerator.type, int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
        )
        torch.accelerator.set_device_index(device)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, store, rank=rank, world_size=ranks)
    losses = run(device)
    dist.destroy_process_group()
    if rank == 0:
        alone = train(Transformer().to(device), device)
        gap = max(abs(ours - theirs) for ours, theirs in zip(losses, alone, strict=True))
        print(f"on {device}, the loss went from {losses[0]:.4f} to {losses[-1]:.4f}")
        print(f"it differs from one process's by at most {gap:.1e}")
        torch.testing.assert_close(losses, alone, rtol=0, atol=1e-5)
