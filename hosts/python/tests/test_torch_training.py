import pytest
import torch
import torch._dynamo  # Once, here, and not in each forked rank.
import train_ddp
import train_fsdp2
import train_tensor_parallel
from jobs import run, run_group
from transformer import Transformer, train

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def alone():
    # In a process of its own, since ranks cannot be forked after a backward pass.
    (losses,) = run(lambda *_: train(Transformer(), CPU), 1, {"OMP_NUM_THREADS": "1"})
    assert len(losses) == 20 and losses[-1] < losses[0] / 2
    return losses


@pytest.mark.parametrize("adaptor", ["shm", "sim"])
@pytest.mark.parametrize(
    ("example", "size"),
    [(train_ddp, 3), (train_fsdp2, 4), (train_tensor_parallel, 2)],
    ids=["ddp", "fsdp2", "tensor_parallel"],
)
def test_training_matches_one_process(example, size, adaptor, alone):
    for losses in run_group(lambda *_: example.run(CPU), size, adaptor):
        assert losses == pytest.approx(alone, abs=1e-5, rel=0)
