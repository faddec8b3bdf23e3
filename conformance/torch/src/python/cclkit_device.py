"""Finds the backend and its device, and holds the device's memory."""

import importlib
import os
import sys
from typing import Any

import torch
import torch.distributed as dist


class SetupError(Exception):
    """A failure that is no verdict on the backend. `kind` names one of cclkit's error kinds."""

    def __init__(self, kind: str, message: str, advice: str) -> None:
        super().__init__(message)
        self.kind, self.advice = kind, advice


def _import(modules: list[str]) -> None:
    sys.path.append(os.getcwd())
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            message = f"{sys.executable} cannot import {module}: {type(error).__name__}: {error}"
            advice = "give `import` the name of a module that is installed, or on PYTHONPATH"
            raise SetupError("unavailable", message, advice) from error


def _require(backend: str) -> None:
    # Newer releases load a backend's entry point only when its name is used.
    getattr(dist.Backend, "_ensure_backend_registered", str)(backend)
    known = [name for name in dist.Backend.backend_list if name != dist.Backend.UNDEFINED]
    available = [name for name in known if dist.is_backend_available(name)]
    if backend not in available:
        lacks = "was built without the" if backend in known else "has no"
        raise SetupError(
            "unavailable",
            f"this PyTorch {lacks} backend {backend!r}; it has {', '.join(available)}",
            "name the module that registers the backend, as in --option import=torch_acme",
        )


def _accelerator() -> str | None:
    is_there = torch.accelerator.is_available()
    return str(torch.accelerator.current_accelerator().type) if is_there else None


def _default_type(backend: str) -> str:
    types: list[str] = dist.Backend.backend_capability[backend]
    # Gloo takes an accelerator's tensors too, but only to copy them to the CPU.
    choices = ["cpu"] if backend == "gloo" else [_accelerator(), "cpu"]
    return next((choice for choice in choices if choice in types), types[0])


def _choose(typed: str, index: int) -> Any:
    advice = "choose one that PyTorch sees, as in --option device=cpu or --option device=cuda"
    try:
        device = torch.device(typed)
    except RuntimeError as error:
        raise SetupError("invalid argument", f"option device={typed}: {error}", advice) from error
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != _accelerator():
        raise SetupError("unavailable", f"PyTorch sees no {device.type} device", advice)
    count = torch.accelerator.device_count()
    if device.index is None and index < count:
        return torch.device(device.type, index)
    if device.index is not None and device.index < count:
        return device
    raise SetupError(
        "unsupported" if device.index is None else "unavailable",
        f"PyTorch sees no {device.type} device beyond {device.type}:{count - 1}",
        f"if ranks may share a device, give --option device={device.type}:0",
    )


class Device:
    def __init__(self, backend: str, modules: list[str], device: str | None, index: int) -> None:
        _import(modules)
        _require(backend)
        self.device = _choose(device or _default_type(backend), index)
        self.is_accelerator = self.device.type != "cpu"
        if self.is_accelerator:
            # Some backends take their device from this variable of torchrun's.
            os.environ["LOCAL_RANK"] = str(self.device.index)
        self.make_current()
        self._memory: dict[int, Any] = {}

    def name(self) -> str:
        module = getattr(torch, self.device.type, None)
        if self.is_accelerator and hasattr(module, "get_device_name"):
            return str(torch.get_device_module(self.device).get_device_name(self.device.index))
        return str(self.device.type)

    def make_current(self) -> None:
        """Each thread has a current device of its own."""
        if self.is_accelerator:
            torch.accelerator.set_device_index(self.device.index)

    def enter_new_stream(self) -> Any:
        """Gives this thread a stream. The CPU has none."""
        if not self.is_accelerator:
            return None
        self.make_current()
        stream = torch.Stream(self.device)
        torch.accelerator.set_stream(stream)
        return stream

    def alloc(self, size: int) -> int:
        try:
            memory = torch.empty(size, dtype=torch.uint8, device=self.device)
        except RuntimeError as error:
            raise SetupError("out of memory", str(error), "allocate less memory") from error
        self._memory[memory.data_ptr()] = memory
        return int(memory.data_ptr())

    def free(self, address: int) -> None:
        del self._memory[address]

    def view(self, address: int, size: int) -> Any:
        """The bytes at an address, as a tensor that shares them."""
        if not size:
            return torch.empty(0, dtype=torch.uint8, device=self.device)
        start = max(start for start in list(self._memory) if start <= address)
        return self._memory[start].narrow(0, address - start, size)
