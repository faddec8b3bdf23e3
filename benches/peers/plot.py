"""The plot in docs/performance.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from race import Race, size_name

OURS = {"device": "cclkit shm, device memory", "host": "cclkit shm, host memory"}


def draw(race: Race, names: list[str], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cclkit"})
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    latency, bandwidth = figure.subplots(1, 2)
    sizes = race.sweep.sizes
    for name in names:
        micros = [race.median(name, size) for size in sizes]
        style = "o-" if name in OURS else ".--"
        latency.plot(sizes, micros, style, label=OURS.get(name, name), markersize=4)
        speeds = [size / time / 1e3 for size, time in zip(sizes, micros, strict=True)]
        bandwidth.plot(sizes, speeds, style, markersize=4)
    latency.set(yscale="log", ylabel="µs per call")
    bandwidth.set(ylabel="GB/s")
    for axes in latency, bandwidth:
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes[::2], [size_name(size) for size in sizes[::2]])
        axes.grid(alpha=0.3)
    latency.legend()
    figure.suptitle(f"{race.sweep.collective} of f32, {race.sweep.ranks} ranks")
    figure.savefig(path, metadata={"Date": None})
