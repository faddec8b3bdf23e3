"""The module of the test device "sim" in PyTorch, and what its vendor's entry point names."""

import contextlib
import ctypes
import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch

_HERE = Path(__file__).parent
_PLUGIN = os.environ["SIM_PLUGIN"]
DEFAULT, SECOND, SLOW = range(3)


def _build():
    source, root = _HERE / "sim_device.cpp", Path(torch.__file__).parent
    headers = _HERE.parents[3] / "sdk/adaptor/include"
    digest = hashlib.sha256(source.read_bytes() + torch.__version__.encode()).hexdigest()[:16]
    built = Path(_PLUGIN).with_name(f"sim_device_{digest}.so")
    if not built.exists():
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{headers}", f"-I{root}/include"]
        links = [f"-L{root}/lib", "-lc10", "-ltorch_cpu"]
        subprocess.run(["c++", *flags, source, "-o", built, *links], check=True)
    return built


_BUILT = _build()
_KERNELS = torch.library.Library("_", "IMPL")
library = None


def start():
    """Makes the device PyTorch's `PrivateUse1`. Its streams are threads, so do not fork after."""
    global library
    library = ctypes.CDLL(str(_BUILT))
    library.stream_handle.restype = ctypes.c_size_t
    torch.utils.rename_privateuse1_backend("sim")
    torch._register_device_module("sim", sys.modules[__name__])
    if not torch._C._dispatch_has_backend_fallback(torch._C.DispatchKey.AutogradPrivateUse1):
        _KERNELS.fallback(torch.library.fallthrough_kernel, "AutogradPrivateUse1")
    library.start(ctypes.CDLL(_PLUGIN).cclkit_plugin_entry)


@dataclass
class Stream:
    number: int

    @property
    def device(self):
        return torch.device("sim", 0)

    def synchronize(self):
        library.synchronize_stream(self.number)


def current_stream(_index=None):
    return Stream(library.current_stream())


@contextlib.contextmanager
def stream(chosen):
    before = library.current_stream()
    library.set_stream(chosen.number)
    try:
        yield
    finally:
        library.set_stream(before)


def is_available():
    return True


def device_count():
    return 1


def current_device():
    return 0


def manual_seed_all(_seed):
    pass


def _is_in_bad_fork():
    return False


vendor = SimpleNamespace(
    plugin=_PLUGIN,
    device_type="sim",
    current_stream=lambda _index: library.stream_handle(library.current_stream()),
)
