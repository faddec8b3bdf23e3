"""What a part of the comparison is given, and the rows that it gives back."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from contenders import Libraries, Shm, figures, run
from race import Rules, size_name

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Row:
    what: str
    # None if a peer that the target needs cannot run on this machine.
    measured: float | None
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    remark: str = ""

    @property
    def is_missed(self) -> bool:
        if self.measured is None:
            return False
        is_low = self.at_least is not None and not self.measured >= self.at_least
        return is_low or (self.at_most is not None and not self.measured <= self.at_most)


@dataclass(frozen=True)
class Setup:
    built: Path
    libraries: Libraries
    # A Python that has the wheel, PyTorch and DeepSpeed.
    python: Path | None
    vllm: Path | None
    repeats: int
    plot: Path | None

    @property
    def rules(self) -> Rules:
        return Rules(self.repeats, lambda: figures(run(*self.costs("distance")))["distance"][0])

    def shm(self, name: str, *flags: str) -> Shm:
        return Shm(name, self.built, flags)

    def costs(self, *arguments: object) -> list[object]:
        return [self.built / "examples/costs", *arguments]

    def on_ranks(self, ranks: int, cost: str, *arguments: object) -> dict[str, list[float]]:
        command = self.costs(cost, self.built / "libcclkit_shm.so", *arguments)
        return figures(run(self.built / "cclkit", "run", "--ranks", ranks, "--", *command))


def mean_row(what: str, ratios: Mapping[int, float], at_least: float | None) -> Row:
    size = min(ratios, key=ratios.__getitem__)
    remark = f"least {ratios[size]:.2f}x, at {size_name(size)}"
    return Row(what, statistics.geometric_mean(ratios.values()), "x", at_least, remark=remark)


def least_row(what: str, ratios: Mapping[str, float], at_least: float) -> Row:
    where = min(ratios, key=ratios.__getitem__)
    return Row(what, ratios[where], "x", at_least, remark=where)
