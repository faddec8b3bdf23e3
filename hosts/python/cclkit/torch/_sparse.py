"""all_reduce of sparse tensors: every rank gathers all entries, and adds them up."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cclkit._error import invalid, unsupported
from cclkit.torch import _collectives as calls
from cclkit.torch import _types
from cclkit.torch._call import Call
from cclkit.torch._engine import Engine
from cclkit.torch._host_work import HostWork
from cclkit.torch._work import submit


def all_reduce(engine: Engine, tensors: Sequence[Tensor], options: Any) -> HostWork:
    """It holds back the caller, since the peers' counts decide the sizes of the later steps."""
    tensor = calls.only(tensors)
    if (op := _types.name_of(options.reduceOp)) != "SUM":
        raise unsupported(
            f"{op} is not supported for sparse tensors", "use SUM, or to_dense() first"
        )
    own = tensor.detach().coalesce()
    kind = (tuple(own.shape), own.sparse_dim(), own.element_size())
    sizes = _gathered(engine, torch.tensor([[own._nnz(), hash(kind)]], device=own.device), None)
    counts, kinds = sizes.t().tolist()
    if odd := [rank for rank, theirs in enumerate(kinds) if theirs != hash(kind)]:
        raise invalid(
            f"rank {odd[0]}'s sparse tensor differs from this one of shape {kind[0]}, in its "
            "shape, its number of sparse dimensions or its dtype"
        )
    indices = _gathered(engine, own.indices().t(), counts).t()
    values = _gathered(engine, own.values(), counts)
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False).coalesce()
    with torch.no_grad():
        tensor.copy_(total)
    return HostWork.finished([tensor])


def _gathered(engine: Engine, rows: Tensor, counts: list[int] | None) -> Tensor:
    """All ranks' rows, where each rank has as many as `counts` says."""
    counts = counts or [len(rows)] * engine.size
    padded = rows.new_zeros((max(counts), *rows.shape[1:]))
    padded[: len(rows)] = rows
    whole, call = rows.new_empty((engine.size, *padded.shape)), Call(engine, rows.device)
    calls.all_gather_single(call, whole, padded, None)
    submit(call, False)
    return torch.cat([block[:count] for block, count in zip(whole, counts, strict=True)])
