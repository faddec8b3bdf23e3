"""PyTorch's dtypes and ops as cclkit's."""

from typing import Any

import torch

from cclkit._error import unsupported
from cclkit._native import DTYPES, OPS

DTYPE_CODES = {
    torch.int8: DTYPES["i8"],
    torch.uint8: DTYPES["u8"],
    torch.int32: DTYPES["i32"],
    torch.uint32: DTYPES["u32"],
    torch.int64: DTYPES["i64"],
    torch.uint64: DTYPES["u64"],
    torch.float16: DTYPES["f16"],
    torch.float32: DTYPES["f32"],
    torch.float64: DTYPES["f64"],
    torch.bfloat16: DTYPES["bf16"],
    torch.float8_e4m3fn: DTYPES["f8e4m3"],
    torch.float8_e5m2: DTYPES["f8e5m2"],
}
_OPS = {
    "SUM": "sum",
    "PRODUCT": "prod",
    "MAX": "max",
    "MIN": "min",
    "AVG": "avg",
    "PREMUL_SUM": "premulsum",
}
_LOGICAL_OPS = {
    "SUM": "max",
    "MAX": "max",
    "BOR": "max",
    "PRODUCT": "min",
    "MIN": "min",
    "BAND": "min",
}
_BITWISE_OPS = ("BAND", "BOR", "BXOR")
_WIDENED = {torch.int16: torch.int32, torch.uint16: torch.int32}
_LINEAR_OPS = ("SUM", "AVG", "PREMUL_SUM")
_OP_NAMES = {int(op): name for name, op in torch.distributed.ReduceOp.RedOpType.__members__.items()}

# By the hash of a `ReduceOp`, which is its number and the cheapest thing to ask it for.
PLAIN_OP_CODES = {
    number: OPS[_OPS[name]]
    for number, name in _OP_NAMES.items()
    if name in ("SUM", "PRODUCT", "MAX", "MIN", "AVG")
}


def as_data(dtype: torch.dtype) -> tuple[int, int]:
    """The code of a dtype that moves it, and how many of those make one element."""
    return (DTYPE_CODES[dtype], 1) if dtype in DTYPE_CODES else (DTYPES["u8"], dtype.itemsize)


def name_of(reduce_op: Any) -> str:
    return str(_OP_NAMES.get(hash(reduce_op), reduce_op))


def as_arithmetic(dtype: torch.dtype, reduce_op: Any) -> tuple[torch.dtype, str]:
    """The dtype and the op that do such a reduction."""
    name, wide = name_of(reduce_op), _WIDENED.get(dtype, dtype)
    is_integer = wide in DTYPE_CODES and not dtype.is_floating_point
    if dtype == torch.bool and name in _LOGICAL_OPS:
        return torch.uint8, _LOGICAL_OPS[name]
    if name in _BITWISE_OPS and (is_integer or dtype == torch.bool):
        return torch.uint8, name.lower()
    if dtype.is_complex and name in _LINEAR_OPS:
        return dtype.to_real(), _OPS[name]
    if wide in DTYPE_CODES and name in _OPS:
        return wide, _OPS[name]
    raise unsupported(
        f"{name} is not supported for {dtype}",
        "floats and integers have SUM, PRODUCT, MIN, MAX, AVG and PREMUL_SUM, "
        "and integers also BAND, BOR and BXOR",
    )


def factor_of(reduce_op: Any) -> float:
    factor = reduce_op.__getstate__()[1]
    # An integer tensor gives an `int`, which keeps all 64 bits.
    number: float = factor.item() if isinstance(factor, torch.Tensor) else factor
    return number


def bits_of(value: float, dtype: torch.dtype) -> int:
    if not dtype.is_floating_point:
        if not float(value).is_integer():
            raise unsupported(f"{dtype} cannot be scaled by {value}", "use an integer factor")
        return int(value) % (1 << 8 * int(dtype.itemsize))
    element = torch.tensor([value], dtype=torch.float64, device="cpu").to(dtype)
    return int.from_bytes(bytes(element.view(torch.uint8).tolist()), "little")
