"""What megatron-core needs to run with no GPU. None of it touches communication."""

import contextlib
import os
from typing import Any

import torch


def prepare() -> None:
    """Call this before importing megatron."""
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function

    from megatron.core.tensor_parallel.random import CudaRNGStatesTracker

    if torch.cuda.is_available():
        return
    zeros = torch.zeros

    def zeros_on_cpu(*shape: Any, device: Any = None, **keywords: Any) -> Any:
        return zeros(*shape, device="cpu" if device == "cuda" else device, **keywords)

    torch.zeros = zeros_on_cpu
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.current_stream = torch.cpu.current_stream
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    CudaRNGStatesTracker.fork = lambda *_, **__: contextlib.nullcontext()
