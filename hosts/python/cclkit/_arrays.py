"""The address, length and dtype of an array, by the buffer protocol or DLPack."""

import ctypes
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cclkit._error import invalid, unsupported
from cclkit._native import DTYPES

_HOST_DEVICES = {1, 3, 11}
_DEVICE_TYPES = {2: "cuda", 10: "cuda", 13: "cuda", 14: "xpu"}
_EXTENSION_DEVICE = 12
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "complex", 6: "bool"}
_DLPACK_FP8 = {10: "f8e4m3", 12: "f8e5m2"}
_READ_ONLY, _IS_COPY = 1, 2
_BUFFER_KINDS = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("BHILQN", "u"),
    **dict.fromkeys("efd", "f"),
    "Zf": "complex",
    "Zd": "complex",
    "?": "bool",
}


@dataclass(frozen=True)
class Array:
    address: int
    size: int
    itemsize: int
    dtype: str
    on_host: bool
    owner: object

    def as_data(self) -> tuple[int, int]:
        """The code of a dtype that moves it, and how many of those make one element."""
        return (DTYPES[self.dtype], 1) if self.dtype in DTYPES else (DTYPES["u8"], self.itemsize)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# From a device's type, if DLPack tells it, and index, to the stream that will use its memory.
StreamOf = Callable[[str | None, int], int]


def describe(value: Any, is_output: bool, stream_of: StreamOf) -> Array:
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError) as cause:
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value, is_output, stream_of)
        raise invalid(
            f"this {type(value).__name__} has neither a buffer nor __dlpack__: {cause}",
            "pass an array, such as NumPy's",
        ) from None
    return _from_buffer(view, is_output)


def _check_layout(is_contiguous: bool, is_writable: bool, is_output: bool) -> None:
    if not is_contiguous:
        raise invalid("the array is not contiguous in C order", "pass a contiguous copy")
    if is_output and not is_writable:
        raise invalid("the output is read-only", "pass a writable array")


def _from_buffer(view: memoryview, is_output: bool) -> Array:
    _check_layout(view.c_contiguous, not view.readonly, is_output)
    if "O" in "".join(view.format.split(":")[::2]):
        raise unsupported("the array holds Python objects, which cannot be sent to another process")
    kind = _BUFFER_KINDS.get(view.format.lstrip("@=<" if sys.byteorder == "little" else "@=>!"))
    dtype = f"{kind}{8 * view.itemsize}" if kind else f"format {view.format!r}"
    # ctypes gives the address only of what is writable.
    owner = (ctypes.c_char * view.nbytes).from_buffer(bytearray(view) if view.readonly else view)
    size = math.prod(view.shape or ())
    return Array(ctypes.addressof(owner), size, view.itemsize, dtype, True, owner)


def _export(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return value.__dlpack__(stream=stream)


def _from_dlpack(value: Any, is_output: bool, stream_of: StreamOf) -> Array:
    device, index = value.__dlpack_device__()
    on_host = device in _HOST_DEVICES
    if not on_host and device not in (*_DEVICE_TYPES, _EXTENSION_DEVICE):
        raise unsupported(f"the array is on DLPack's device type {device}", "copy it to the host")
    stream = None if on_host else stream_of(_DEVICE_TYPES.get(device), index)
    try:
        capsule = _export(value, stream)
    except BufferError as cause:
        raise unsupported(
            f"this {type(value).__name__} does not share its memory: {cause}"
        ) from cause

    # The capsule stays unconsumed, so that it owns the memory until it is dropped.
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, name))
        if managed.version[0] != 1:
            raise unsupported(f"the array uses DLPack {managed.version[0]}; cclkit supports only 1")
        tensor, flags = managed.tensor, managed.flags
    else:
        tensor, flags = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0

    shape = tensor.shape[: tensor.ndim]
    size = math.prod(shape)
    is_contiguous = not (size and tensor.strides) or all(
        length == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
        for axis, length in enumerate(shape)
    )
    _check_layout(is_contiguous, not flags & (_READ_ONLY | _IS_COPY), is_output)
    if tensor.lanes != 1 or tensor.bits % 8:
        raise unsupported("the array's elements are vectors, or smaller than a byte")
    kind = _DLPACK_KINDS.get(tensor.code, f"DLPack type {tensor.code}, bits ")
    dtype = _DLPACK_FP8.get(tensor.code, f"{kind}{tensor.bits}")
    return Array(tensor.data + tensor.byte_offset, size, tensor.bits // 8, dtype, on_host, capsule)
