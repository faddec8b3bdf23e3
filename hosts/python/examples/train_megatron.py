"""Megatron's GPT and 1F1B schedule.

torchrun --standalone --nproc-per-node 8 train_megatron.py --tensor 2 --pipeline 2
"""

import argparse
import os
from collections.abc import Iterator
from typing import Any

import megatron_on_cpu
import torch
import torch.distributed as dist
from transformer import LENGTH, VOCABULARY, WIDTH, counting

megatron_on_cpu.prepare()

from megatron.core import parallel_state, tensor_parallel  # noqa: E402
from megatron.core.distributed import (  # noqa: E402
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec  # noqa: E402
from megatron.core.pipeline_parallel import get_forward_backward_func  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402

MICROBATCHES, MICROBATCH = 4, 2


def build(tensor: int, pipeline: int) -> Any:
    torch.manual_seed(0)
    config = TransformerConfig(
        num_layers=8,
        hidden_size=WIDTH,
        num_attention_heads=4,
        use_cpu_initialization=True,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        pipeline_dtype=torch.float32,
        tensor_model_parallel_size=tensor,
        pipeline_model_parallel_size=pipeline,
        finalize_model_grads_func=finalize_model_grads,
    )
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        vocab_size=VOCABULARY,
        max_sequence_length=LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        share_embeddings_and_output_weights=True,
    )
    model.to(torch.cuda.current_device())
    return DistributedDataParallel(config, DistributedDataParallelConfig(), model)


def forward(batches: Iterator[torch.Tensor], model: Any) -> Any:
    tokens = next(batches).to(torch.cuda.current_device())
    positions = torch.arange(LENGTH, device=tokens.device).expand(MICROBATCH, LENGTH)
    future = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device=tokens.device).triu(1)
    output = model(tokens[:, :-1], positions, future, labels=tokens[:, 1:])
    return output, lambda losses: (losses.mean(), {"loss": losses.mean().item()})


def run(tensor: int, pipeline: int, steps: int = 3) -> list[float]:
    """The losses, on the ranks of the last stage."""
    parallel_state.initialize_model_parallel(tensor, pipeline, create_gloo_process_groups=False)
    if torch.cuda.is_available():
        tensor_parallel.model_parallel_cuda_manual_seed(0)
    model, losses = build(tensor, pipeline), []
    for step in range(steps):
        model.zero_grad_buffer()
        tokens = counting(step + steps * parallel_state.get_data_parallel_rank())
        results = get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=iter(tokens.split(MICROBATCH)),
            model=model,
            num_microbatches=MICROBATCHES,
            seq_length=LENGTH,
            micro_batch_size=MICROBATCH,
            forward_only=False,
        )
        for parameter in model.parameters():
            parameter.data -= 0.1 * parameter.main_grad
        if results:
            losses.append(sum(result["loss"] for result in results) / MICROBATCHES)
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="cclkit")
    parser.add_argument("--tensor", type=int, default=1)
    parser.add_argument("--pipeline", type=int, default=1)
    arguments = parser.parse_args()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(arguments.backend)
    losses = run(arguments.tensor, arguments.pipeline)
    if dist.get_rank() == dist.get_world_size() - 1:
        print("losses:", *(f"{loss:.4f}" for loss in losses))
    dist.destroy_process_group()
