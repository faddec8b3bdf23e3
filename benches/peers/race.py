"""Runs contenders in turn, again and again, so that a busy moment hits them alike."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from contenders import Contender, Sweep, Timings


def size_name(size: int) -> str:
    unit = min(2, (size.bit_length() - 1) // 10)
    return f"{size / 1024**unit:.3g} {('B', 'KiB', 'MiB')[unit]}"


def with_spread(samples: Sequence[float]) -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(samples)
    number = f"{median:,.0f}" if median >= 100 else f"{median:.3g}"
    return f"{number} ±{(max(samples) - min(samples)) / 2 / median:.0%}"


class Race:
    def __init__(self, sweep: Sweep, contenders: Sequence[Contender], repeats: int) -> None:
        self.sweep = sweep
        self.timings: dict[str, Timings] = {it.name: defaultdict(list) for it in contenders}
        for _ in range(repeats):
            for contender in contenders:
                for size, times in contender.time(sweep).items():
                    self.timings[contender.name][size] += times
        self._print()

    def median(self, name: str, size: int) -> float:
        return statistics.median(self.timings[name][size])

    def speedups(self, name: str, over: Sequence[str]) -> dict[int, float]:
        """How many times as fast `name` is as the best of the others, at each size."""
        return {
            size: min(self.median(other, size) for other in over) / self.median(name, size)
            for size in self.sweep.sizes
        }

    def _print(self) -> None:
        place = ", in place" if self.sweep.in_place else ""
        print(f"\n{self.sweep.collective}, {self.sweep.ranks} ranks{place}: µs per call")
        print(f"{'':>10}" + "".join(f"{name:>16}" for name in self.timings))
        for size in self.sweep.sizes:
            cells = (with_spread(timings[size]) for timings in self.timings.values())
            print(f"{size_name(size):>10}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
