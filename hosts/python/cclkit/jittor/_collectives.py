"""What Jittor's own MPI module offers, on a communicator.

Each call runs at once. As lazy ops, they would reach the adaptor in whichever order each rank
happens to need their results.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import jittor as jt

from cclkit import Communicator, _native
from cclkit._error import invalid, unsupported
from cclkit._native import CALLS, DTYPES, OPS

_DTYPES = {
    **{f"int{bits}": f"i{bits}" for bits in (8, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
}
# The gradient of each call is the other.
_ADJOINT = {"all_reduce": "all_reduce", "reduce": "broadcast", "broadcast": "reduce"}


class Mpi:
    """Stands in for `jittor.mpi`. While its state is off, the process acts as the only one."""

    def __init__(self, comm: Communicator, local_rank: int) -> None:
        self._comm, self._local_rank, self._is_on = comm, local_rank, True

    def get_state(self) -> bool:
        return self._is_on

    def set_state(self, is_on: bool) -> None:
        self._is_on = bool(is_on)

    def world_size(self) -> int:
        return self._comm.world_size if self._is_on else 1

    def world_rank(self) -> int:
        return self._comm.rank if self._is_on else 0

    def local_rank(self) -> int:
        return self._local_rank if self._is_on else 0

    def mpi_barrier(self) -> None:
        if self._is_on:
            self._comm.barrier()

    def broadcast(self, array: Any, root: int) -> None:
        if self._is_on:
            self._comm.broadcast(array, root=root)

    def mpi_all_reduce(self, x: Any, op: str = "add") -> Any:
        return self._reduction("all_reduce", x, op, 0)

    def mpi_reduce(self, x: Any, op: str = "add", root: int = 0) -> Any:
        return self._reduction("reduce", x, op, root)

    def mpi_broadcast(self, x: Any, root: int = 0) -> Any:
        return _Collective(self, "broadcast", root)(x) if self._is_on else x

    def _reduction(self, call: str, x: Any, op: str, root: int) -> Any:
        if str(op) not in ("add", "sum", "mean"):
            raise unsupported(f"mpi_{call} has no op {op!r}", "use add or mean")
        if not self._is_on:
            return x
        total = _Collective(self, call, root)(x)
        return total / self._comm.world_size if str(op) == "mean" else total

    def _run(self, call: str, x: Any, root: int) -> Any:
        if not 0 <= root < self._comm.world_size:
            raise invalid(f"root {root} is out of range for {self._comm.world_size} ranks")
        if call != "broadcast" and str(x.dtype) not in _DTYPES:
            raise unsupported(f"sum is not supported for {x.dtype}", "cast it to int32 or a float")
        out = jt.empty(x.shape, x.dtype)
        # Taking its address evaluates a variable, and brings it to the host.
        send, recv = x.raw_ptr, out.raw_ptr
        dtype, count = (
            ("u8", x.nbytes) if call == "broadcast" else (_DTYPES[str(x.dtype)], x.numel())
        )
        if call == "reduce" and self._comm.rank != root:
            ctypes.memset(recv, 0, x.nbytes)
        step = _native.collective(CALLS[call], send, recv, count, DTYPES[dtype], OPS["sum"], root)
        self._comm._comm.run([step], (x, out), True, None)
        # The optimizer adds dependencies to the result, which it can only while that is lazy.
        return out.clone()


class _Collective(jt.Function):
    def __init__(self, mpi: Mpi, call: str, root: int) -> None:
        self._mpi, self._call, self._root = mpi, call, root

    def execute(self, x: Any) -> Any:
        return self._mpi._run(self._call, x, self._root)

    def grad(self, gradient: Any) -> Any:
        return self._mpi._run(_ADJOINT[self._call], gradient, self._root)


def install(comm: Communicator, local_rank: int) -> None:
    mpi = Mpi(comm, local_rank)
    ops = {name: getattr(mpi, name) for name in ("mpi_all_reduce", "mpi_broadcast", "mpi_reduce")}
    for name, op in ops.items():
        setattr(jt.Var, name, lambda *arguments, _op=op, **keywords: _op(*arguments, **keywords))
    vars(mpi)["ops"] = mpi_ops = SimpleNamespace(**ops)
    for module in (jt, jt.compile_extern):
        module.mpi, module.mpi_ops, module.in_mpi = mpi, mpi_ops, True
        module.rank, module.world_size = comm.rank, comm.world_size
    # It took its own copy when it was imported.
    jt.dataset.dataset.mpi = mpi
