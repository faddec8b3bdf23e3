"""What must be settled before Jittor is imported."""

import glob
import importlib
import os
from collections.abc import MutableMapping

# Each runtime's list of visible devices, and the files that stand for them where it is not set.
_DEVICE_LISTS = {
    "CUDA_VISIBLE_DEVICES": "/dev/nvidia[0-9]*",
    "ASCEND_RT_VISIBLE_DEVICES": "/dev/davinci[0-9]*",
}


def choose_device(environment: MutableMapping[str, str], local_rank: int) -> None:
    """Jittor computes on the first device that it sees, so each rank sees only its own."""
    for name, files in _DEVICE_LISTS.items():
        every = ",".join(map(str, range(len(glob.glob(files)))))
        devices = environment.get(name, every).replace(",", " ").split()
        if devices:
            environment[name] = devices[local_rank % len(devices)]


def import_jittor() -> None:
    """Imports it so that it fetches and compiles no NCCL or MPI code."""
    os.environ.update(use_mpi="0", use_nccl="0")
    os.environ.setdefault("FIX_TORCH_ERROR", "0")
    # With this set, its import asks the MPI that it has just been told not to build.
    hidden = os.environ.pop("OMPI_COMM_WORLD_SIZE", None)
    try:
        importlib.import_module("jittor")
    finally:
        if hidden is not None:
            os.environ["OMPI_COMM_WORLD_SIZE"] = hidden
