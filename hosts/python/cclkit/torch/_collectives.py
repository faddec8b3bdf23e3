"""Each call of a process group, as steps. The arguments are PyTorch's, after the `Call`."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cclkit import _native
from cclkit._error import invalid
from cclkit._native import CALLS
from cclkit.torch import _types
from cclkit.torch._call import Call, check_dtypes
from cclkit.torch._reductions import address
from cclkit.torch._reductions import reduce as _reduce

Tensors = Sequence[Tensor]


def all_reduce(call: Call, tensors: Tensors, options: Any) -> None:
    for tensor in tensors:
        values = call.write(tensor, reads=True)
        _reduce(call, "all_reduce", values, values, values.numel(), options.reduceOp)


def reduce(call: Call, tensors: Tensors, options: Any) -> None:
    tensor, root = only(tensors), _rank(call, "root", options.rootRank)
    is_root = call.engine.rank == root
    values = call.write(tensor, reads=True) if is_root else call.read(tensor)
    _reduce(
        call, "reduce", values, values if is_root else None, values.numel(), options.reduceOp, root
    )


def broadcast(call: Call, tensors: Tensors, options: Any) -> None:
    tensor, root = only(tensors), _rank(call, "root", options.rootRank)
    if call.engine.rank == root:
        values = call.read(tensor)
        call.outputs.append(tensor)
    else:
        values = call.write(tensor)
    _copy_collective(call, "broadcast", values, values, values.numel(), root)


def all_gather_single(call: Call, output: Tensor, tensor: Tensor, options: Any) -> None:
    _check_blocks(call, "output", output, tensor)
    _copy_collective(call, "all_gather", call.read(tensor), call.write(output), tensor.numel())


def all_gather_singles(call: Call, outputs: Tensors, tensors: Tensors, options: Any) -> None:
    for output, tensor in _pairs(outputs, tensors):
        all_gather_single(call, output, tensor, options)


def all_gather(call: Call, outputs: Sequence[Tensors], tensors: Tensors, options: Any) -> None:
    for blocks, tensor in _pairs(outputs, tensors):
        _check_list(call, "output", blocks, tensor)
        if _are_even(blocks):
            _copy_collective(
                call, "all_gather", call.read(tensor), call.split_into(blocks), tensor.numel()
            )
            continue
        for root, block in enumerate(blocks):
            source = call.read(tensor) if root == call.engine.rank else None
            _copy_collective(call, "broadcast", source, call.write(block), block.numel(), root)


def all_gather_by_rank(
    call: Call, outputs: Sequence[Tensors], tensors: Tensors, options: Any
) -> None:
    """`outputs` has a list for each rank, where `all_gather`'s has one for each tensor."""
    if any(len(of_rank) != len(tensors) for of_rank in outputs):
        raise invalid(f"each rank's list of outputs must hold {len(tensors)} tensors")
    all_gather(call, list(zip(*outputs, strict=True)), tensors, options)


def reduce_scatter_single(call: Call, output: Tensor, tensor: Tensor, options: Any) -> None:
    _check_blocks(call, "input", tensor, output)
    source, target = call.read(tensor), call.write(output)
    _reduce(call, "reduce_scatter", source, target, output.numel(), options.reduceOp)


def reduce_scatter_singles(call: Call, outputs: Tensors, tensors: Tensors, options: Any) -> None:
    for output, tensor in _pairs(outputs, tensors):
        reduce_scatter_single(call, output, tensor, options)


def reduce_scatter(call: Call, outputs: Tensors, inputs: Sequence[Tensors], options: Any) -> None:
    for output, blocks in _pairs(outputs, inputs):
        _check_list(call, "input", blocks, output)
        op = options.reduceOp
        if _are_even(blocks):
            source, target = call.joined(blocks), call.write(output)
            _reduce(call, "reduce_scatter", source, target, output.numel(), op)
            continue
        for root, block in enumerate(blocks):
            own = call.write(output) if root == call.engine.rank else None
            _reduce(call, "reduce", call.read(block), own, block.numel(), op, root)


def gather(call: Call, outputs: Sequence[Tensors], tensors: Tensors, options: Any) -> None:
    tensor, root, target = only(tensors), _rank(call, "root", options.rootRank), None
    if call.engine.rank == root:
        _check_even_list(call, "output", only(outputs), tensor)
        target = call.split_into(outputs[0])
    _copy_collective(call, "gather", call.read(tensor), target, tensor.numel(), root)


def gather_single(call: Call, output: Tensor, tensor: Tensor, options: Any) -> None:
    root, target = _rank(call, "root", options.rootRank), None
    if call.engine.rank == root:
        _check_blocks(call, "output", output, tensor)
        target = call.write(output)
    _copy_collective(call, "gather", call.read(tensor), target, tensor.numel(), root)


def scatter(call: Call, outputs: Tensors, inputs: Sequence[Tensors], options: Any) -> None:
    output, root, source = only(outputs), _rank(call, "root", options.rootRank), None
    if call.engine.rank == root:
        _check_even_list(call, "input", only(inputs), output)
        source = call.joined(inputs[0])
    _copy_collective(call, "scatter", source, call.write(output), output.numel(), root)


def all_to_all_single(
    call: Call,
    output: Tensor,
    tensor: Tensor,
    output_rows: Sequence[int],
    input_rows: Sequence[int],
    options: Any,
) -> None:
    check_dtypes(output, tensor)
    sent = _counts(call, "input", tensor, input_rows)
    received = _counts(call, "output", output, output_rows)
    source, target = call.read(tensor), call.write(output)
    if source.data_ptr() == target.data_ptr():
        source = call.joined([source])
    if input_rows or output_rows:
        _exchange(call, source, sent, target, received)
    elif sent != received:
        raise invalid(
            f"the input has {tensor.numel()} elements, and the output {output.numel()}",
            "give both tensors the same number of elements",
        )
    else:
        _copy_collective(call, "all_to_all", source, target, sent[0])


def all_to_all(call: Call, outputs: Tensors, tensors: Tensors, options: Any) -> None:
    _check_length(call, "input", tensors)
    _check_list(call, "output", outputs, tensors[call.engine.rank])
    sent, received = ([block.numel() for block in side] for side in (tensors, outputs))
    _exchange(call, call.joined(tensors), sent, call.split_into(outputs), received)


def send(call: Call, tensor: Tensor, peer: int) -> None:
    _transfer(call, True, _rank(call, "peer", peer), call.read(tensor))


def recv(call: Call, tensor: Tensor, peer: int) -> None:
    _transfer(call, False, _rank(call, "peer", peer), call.write(tensor))


def _transfer(call: Call, is_send: bool, peer: int, values: Tensor) -> None:
    dtype, width = _types.as_data(values.dtype)
    call.add_message((is_send, values.data_ptr(), values.numel() * width, dtype, peer))


def _copy_collective(
    call: Call, name: str, source: Tensor | None, target: Tensor | None, count: int, root: int = 0
) -> None:
    either = next(side for side in (source, target) if side is not None)
    dtype, width = _types.as_data(either.dtype)
    send, recv = address(source), address(target)
    call.add(_native.collective(CALLS[name], send, recv, count * width, dtype, 0, root))


def _exchange(
    call: Call, source: Tensor, sent: list[int], target: Tensor, received: list[int]
) -> None:
    dtype, width = _types.as_data(source.dtype)
    sent, received = ([count * width for count in side] for side in (sent, received))
    call.add(_native.all_to_all_v(source.data_ptr(), sent, target.data_ptr(), received, dtype))


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise invalid(f"this call takes one tensor per process, not {len(items)}")
    return items[0]


def _pairs(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    if len(outputs) != len(inputs):
        raise invalid(
            f"there are {len(outputs)} outputs for {len(inputs)} inputs",
            "pass one output tensor for each input tensor",
        )
    return list(zip(outputs, inputs, strict=True))


def _rank(call: Call, role: str, rank: int) -> int:
    if not 0 <= rank < call.engine.size:
        raise invalid(f"{role} {rank} is out of range for {call.engine.size} ranks")
    return rank


def _are_even(blocks: Tensors) -> bool:
    return len({block.numel() for block in blocks}) == 1


def _check_length(call: Call, role: str, blocks: Tensors) -> None:
    if len(blocks) != call.engine.size:
        raise invalid(
            f"the {role} list has {len(blocks)} tensors for {call.engine.size} ranks",
            "pass one tensor for each rank",
        )


def _check_list(call: Call, role: str, blocks: Tensors, own: Tensor) -> None:
    _check_length(call, role, blocks)
    check_dtypes(own, *blocks)
    if (listed := blocks[call.engine.rank].numel()) != own.numel():
        raise invalid(
            f"this rank's entry in the {role} list has {listed} elements, not {own.numel()}"
        )


def _check_even_list(call: Call, role: str, blocks: Tensors, own: Tensor) -> None:
    _check_list(call, role, blocks, own)
    if not _are_even(blocks):
        raise invalid(f"the tensors of the {role} list must all have {own.numel()} elements")


def _check_blocks(call: Call, role: str, whole: Tensor, block: Tensor) -> None:
    check_dtypes(whole, block)
    if whole.numel() != call.engine.size * block.numel():
        raise invalid(
            f"the {role} has {whole.numel()} elements, "
            f"not {block.numel()} for each of {call.engine.size} ranks"
        )


def _counts(call: Call, role: str, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    size, length = call.engine.size, tensor.shape[0] if tensor.dim() else 1
    rows = list(rows) or [length // size] * size
    if len(rows) != size or min(rows) < 0 or sum(rows) != length:
        raise invalid(
            f"split sizes {rows} do not divide the {role}'s {length} rows among {size} ranks"
        )
    return [count * math.prod(tensor.shape[1:]) for count in rows]
