"""Runs contenders in turn, again and again, so that a busy moment hits them alike."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from contenders import Contender, Sweep

# Cores that share no cache are several times as far apart as cores that do.
SAME_PLACE_WITHIN = 2.0


def size_name(size: int) -> str:
    unit = min(2, (size.bit_length() - 1) // 10)
    return f"{size / 1024**unit:.3g} {('B', 'KiB', 'MiB')[unit]}"


def with_spread(samples: Sequence[float]) -> str:
    """The median, and half the range as a share of it."""
    median = statistics.median(samples)
    number = f"{median:,.0f}" if median >= 100 else f"{median:.3g}"
    return f"{number} ±{(max(samples) - min(samples)) / 2 / median:.0%}"


def is_same_place(distance: float, other: float) -> bool:
    return max(distance, other) < SAME_PLACE_WITHIN * min(distance, other)


@dataclass(frozen=True)
class Rules:
    repeats: int
    # Nanoseconds for a cache line's round trip between the two cores, now.
    distance: Callable[[], float]

    def heat(
        self, turns: Mapping[str, Callable[[], float]]
    ) -> tuple[float, dict[str, list[float]]]:
        """Gives each its turns, and returns the cores' distance in them and their results.

        A virtual machine's host moves its cores between one cache and two, which changes the times
        threefold. So only turns that began and ended at one distance are compared.
        """
        places: dict[float, dict[str, list[float]]] = {}
        before = self.distance()
        while True:
            place = next((it for it in places if is_same_place(it, before)), before)
            results = places.setdefault(place, {name: [] for name in turns})
            name = min(results, key=lambda name: len(results[name]))
            result, before = turns[name](), self.distance()
            if is_same_place(place, before):
                results[name].append(result)
            if all(len(it) >= self.repeats for it in results.values()):
                return place, results


class Race:
    def __init__(self, sweep: Sweep, contenders: Sequence[Contender], rules: Rules) -> None:
        self.sweep = sweep
        # Microseconds per call, by contender and size.
        self.timings: dict[str, dict[int, list[float]]] = defaultdict(dict)
        place = ", in place" if sweep.in_place else ""
        print(f"\n{sweep.collective}, {sweep.ranks} ranks{place}: µs per call")
        print(f"{'':>10}{'cores apart':>13}", *(f"{it.name:>15}" for it in contenders))
        for size in sweep.sizes:
            turns = {it.name: partial(it.time, sweep, size) for it in contenders}
            distance, results = rules.heat(turns)
            for name, micros in results.items():
                self.timings[name][size] = micros
            cells = (f"{with_spread(micros):>15}" for micros in results.values())
            print(f"{size_name(size):>10}{distance:>10.0f} ns", *cells, flush=True)

    def median(self, name: str, size: int) -> float:
        return statistics.median(self.timings[name][size])

    def speedups(self, name: str, over: Sequence[str]) -> dict[int, float]:
        """How many times as fast `name` is as the best of the others, at each size."""
        return {
            size: min(self.median(other, size) for other in over) / self.median(name, size)
            for size in self.sweep.sizes
        }
