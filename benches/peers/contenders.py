"""How each contender is started, at its best settings, and its timings read."""

import json
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    program: Path
    pinned: Sequence[str]
    # None where it has no setting that yields the core.
    yielding: Sequence[str] | None
    environment: Mapping[str, str] = field(default_factory=dict)

    def compile(self) -> None:
        source, lib = HERE / "mpi_sweep.c", self.home / "lib"
        run(
            *("cc", "-O2", "-Wall", "-Werror", source, "-o", self.program),
            *(f"-I{self.home}/include", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lmpi"),
        )

    def time(self, sweep: Sweep, size: int) -> float:
        flags = self.pinned if sweep.ranks <= CORES else self.yielding or ()
        # Its broadcast has no other form.
        in_place = sweep.in_place and sweep.collective != "broadcast"
        output = run(
            *(self.home / "bin/mpiexec", *flags, "-n", sweep.ranks, self.program),
            *(sweep.collective, int(in_place), ROUNDS, size, sweep.calls(size)),
            environment={"PATH": f"{self.home}/bin:{os.environ['PATH']}", **self.environment},
        )
        return statistics.median(figures(output)[str(size)])


def mpis(homes: Path, programs: Path) -> list[Mpi]:
    """`homes` holds an environment with each maker's wheel."""
    shared = "--allow-run-as-root --mca pml ob1 --mca btl self,sm"
    found = [
        Mpi(
            "Open MPI",
            homes / "openmpi",
            programs / "openmpi",
            f"{shared} --bind-to core".split(),
            f"{shared} --oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split(),
        ),
        Mpi(
            "MPICH",
            homes / "mpich",
            programs / "mpich",
            ["-launcher", "fork", "-bind-to", "core"],
            None,
        ),
        Mpi(
            "Intel MPI",
            homes / "impi",
            programs / "impi",
            ["-launcher", "fork"],
            ["-launcher", "fork", "-genv", "I_MPI_WAIT_MODE=1", "-genv", "I_MPI_THREAD_YIELD=2"],
            {"I_MPI_ROOT": str(homes / "impi"), "I_MPI_FABRICS": "shm"},
        ),
    ]
    for mpi in found:
        mpi.compile()
    return found
