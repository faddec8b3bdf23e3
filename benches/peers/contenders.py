"""How each contender is started, at its best settings, and its timings read."""

import json
import os
import re
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

HERE = Path(__file__).parent
CORES = 2
ROUNDS = 3


@dataclass(frozen=True)
class Sweep:
    collective: str
    sizes: Sequence[int]
    ranks: int = 2
    in_place: bool = False

    def calls(self, size: int) -> int:
        """Enough for a round to outlast the ranks' unequal starts."""
        return max(2, min((128 << 20) // size, 5000 if self.ranks <= CORES else 200))


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def time(self, sweep: Sweep, size: int) -> float:
        """Microseconds per call."""


def run(*command: object, environment: Mapping[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    variables = {**os.environ, **(environment or {})}
    done = subprocess.run(words, env=variables, text=True, capture_output=True, timeout=600)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def figures(output: str) -> dict[str, list[float]]:
    """Reads lines that hold a name and a number."""
    found = defaultdict(list)
    for name, number in map(str.split, output.splitlines()):
        found[name].append(float(number))
    return dict(found)


@dataclass(frozen=True)
class Shm:
    """`cclkit bench` on the loaded plugin. It fails if a result is wrong."""

    name: str
    built: Path
    flags: Sequence[str] = ()

    def time(self, sweep: Sweep, size: int) -> float:
        calls = sweep.calls(size)
        with tempfile.NamedTemporaryFile(suffix=".json") as report:
            run(
                *(self.built / "cclkit", "bench", sweep.collective, *self.flags),
                *("--adaptor", self.built / "libcclkit_shm.so", "--ranks", sweep.ranks),
                *("-b", size, "-e", size, "-n", calls, "-w", calls // 10 + 1),
                *("--rounds", ROUNDS, "--json", report.name),
            )
            [row] = json.loads(Path(report.name).read_text())["results"]
        return float(row["in_place" if sweep.in_place else "out_of_place"]["time"])


@dataclass(frozen=True)
class Mpi:
    name: str
    home: Path
    pinned: Sequence[str]
    # None where it has no setting that yields the core.
    yielding: Sequence[str] | None
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Library:
    """`c/sweep.c` on one library, under an MPI's launcher. It fails if a result is wrong."""

    name: str
    mpi: Mpi
    program: Path
    environment: Mapping[str, str]

    def time(self, sweep: Sweep, size: int) -> float:
        mpi = self.mpi
        flags = mpi.pinned if sweep.ranks <= CORES else mpi.yielding or ()
        path = f"{mpi.home}/bin:{os.environ['PATH']}"
        output = run(
            *(mpi.home / "bin/mpiexec", *flags, "-n", sweep.ranks, self.program),
            *(sweep.collective, int(sweep.in_place), ROUNDS, size, sweep.calls(size)),
            environment={"PATH": path, **mpi.environment, **self.environment},
        )
        # oneCCL logs to the same stream.
        rounds = re.findall(rf"^{size} (\S+)$", output, re.MULTILINE)
        return statistics.median(map(float, rounds))


@dataclass(frozen=True)
class Libraries:
    """Builds each sweep into `programs`. `homes` holds an environment with each MPI's wheel."""

    homes: Path
    ucc: Path
    oneccl: Path
    programs: Path

    @cached_property
    def mpis(self) -> list[Library]:
        shared = "--allow-run-as-root --mca pml ob1 --mca btl self,sm"
        open_mpi = Mpi(
            "Open MPI",
            self.homes / "openmpi",
            f"{shared} --bind-to core".split(),
            f"{shared} --oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split(),
        )
        mpich = Mpi("MPICH", self.homes / "mpich", ["-launcher", "fork", "-bind-to", "core"], None)
        return [self._build(mpi.name, mpi, ["mpi.c"]) for mpi in (open_mpi, mpich, self._intel)]

    @cached_property
    def others(self) -> list[Library]:
        """Those that are timed on all_reduce alone. The other MPIs bring a second UCX."""
        ucc = [f"-I{self.ucc}/include", self.ucc / "lib/libucc.so", f"-Wl,-rpath,{self.ucc}/lib"]
        lib = self.oneccl / "lib"
        oneccl = [f"-I{self.oneccl}/include", lib / "libccl.so.1", f"-Wl,-rpath,{lib}", "-lstdc++"]
        return [
            self._build(
                "oneCCL",
                self._intel,
                ["oneccl.cpp", *oneccl],
                # Its worker thread would have no core, and its own transport beats its MPI's.
                CCL_WORKER_OFFLOAD="0",
                CCL_YIELD="pause",
                CCL_ATL_TRANSPORT="ofi",
                CCL_ATL_SHM="1",
                FI_PROVIDER="shm,tcp",
                FI_TCP_IFACE="lo",
                CCL_KVS_IFACE="lo",
                LD_LIBRARY_PATH=f"{lib}:{self.oneccl}/fabric/lib",
            ),
            self._build(
                "UCC",
                self._intel,
                ["ucc.c", *ucc],
                # Without the second, UCC refuses shared memory.
                UCX_TLS="sm,self",
                UCX_MM_ERROR_HANDLING="y",
            ),
        ]

    @cached_property
    def bare_loops(self) -> dict[str, Library]:
        """By the kind of memory that each stands for."""
        return {
            memory: self._build(f"bare, {memory}", self._intel, ["bare_loop.c", *flags])
            for memory, flags in (("device", ["-DSHARED_BUFFERS"]), ("host", []))
        }

    @property
    def _intel(self) -> Mpi:
        return Mpi(
            "Intel MPI",
            self.homes / "impi",
            ["-launcher", "fork"],
            ["-launcher", "fork", "-genv", "I_MPI_WAIT_MODE=1", "-genv", "I_MPI_THREAD_YIELD=2"],
            {"I_MPI_ROOT": str(self.homes / "impi"), "I_MPI_FABRICS": "shm"},
        )

    def _build(self, name: str, mpi: Mpi, inputs: Sequence[object], **variables: str) -> Library:
        program = self.programs / re.sub(r"\W", "", name)
        lib, (source, *flags) = mpi.home / "lib", inputs
        run(
            *("cc", "-O3", "-march=native", "-Wall", "-Werror", "-o", program),
            *(HERE / "c/sweep.c", HERE / f"c/{source}", *flags),
            *(f"-I{mpi.home}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi"),
        )
        return Library(name, mpi, program, variables)
