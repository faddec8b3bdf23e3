"""The commonest calls on contiguous CPU tensors, made in Rust.

The general path costs many times what a small call does on `shm`. Each function takes PyTorch's
arguments, and returns False if it has left the call to that path.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cclkit._native import CALLS, Communicator
from cclkit.torch._types import PLAIN_OP_CODES


def all_reduce(comm: Communicator, tensors: Sequence[Tensor], options: Any) -> bool:
    if len(tensors) != 1 or (op := PLAIN_OP_CODES.get(hash(options.reduceOp))) is None:
        return False
    return comm.on_cpu_tensors(CALLS["all_reduce"], tensors[0], tensors[0], 0, op)


def broadcast(comm: Communicator, tensors: Sequence[Tensor], options: Any) -> bool:
    if len(tensors) != 1:
        return False
    return comm.on_cpu_tensors(CALLS["broadcast"], tensors[0], tensors[0], options.rootRank)


def all_gather_single(comm: Communicator, output: Tensor, tensor: Tensor, options: Any) -> bool:
    return comm.on_cpu_tensors(CALLS["all_gather"], tensor, output)


def reduce_scatter_single(comm: Communicator, output: Tensor, tensor: Tensor, options: Any) -> bool:
    op = PLAIN_OP_CODES.get(hash(options.reduceOp))
    return op is not None and comm.on_cpu_tensors(CALLS["reduce_scatter"], tensor, output, 0, op)
