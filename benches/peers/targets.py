"""Each speed target, and how it is measured."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

from contenders import Sweep, figures, run
from plot import draw
from python_targets import inference, python, pytorch
from race import Race, size_name, with_spread
from rows import KIB, MIB, Row, Setup, least_row, mean_row

SIZES = [8 << 2 * step for step in range(13)]


def calls(setup: Setup) -> Iterator[Row]:
    command = setup.costs("calls", setup.built / "libcclkit_idle.so")
    nanos = figures(run(*command))
    direct = statistics.median(nanos["direct"])
    for layer, limit in ("raw", 20), ("safe", 100):
        cost = statistics.median(nanos[layer]) - direct
        remark = f"{with_spread(nanos[layer])} against {with_spread(nanos['direct'])} directly"
        yield Row(f"SDK cost per call, {layer} layer", cost, " ns", at_most=limit, remark=remark)
    with tempfile.NamedTemporaryFile("r") as trace:
        run("strace", "-o", trace.name, *command)
        lines = trace.readlines()
    writes = [index for index, line in enumerate(lines) if line.startswith("write(1,")]
    others = writes[-1] - writes[0] + 1 - len(writes)
    yield Row("system calls among those calls", others, "", at_most=0)


def all_reduce(setup: Setup) -> Iterator[Row]:
    libraries = setup.libraries
    ours = [setup.shm(memory, "--memory", memory) for memory in ("device", "host")]
    peers, bare = [*libraries.mpis, *libraries.others], libraries.bare_loops
    race = Race(Sweep("all_reduce", SIZES), [*ours, *peers, *bare.values()], setup.rules)
    names = [it.name for it in peers]
    if setup.plot:
        draw(race, [it.name for it in ours] + names, setup.plot)
    for memory, target in ("device", 3.4), ("host", 2.3):
        what, ratios = (
            f"all_reduce, {memory} memory",
            race.speedups(memory, names),
        )
        yield mean_row(f"{what}, against the best peer", ratios, target)
        by_name = {size_name(size): ratio for size, ratio in ratios.items()}
        yield least_row("  at the worst size", by_name, 1)
        over_mpi = race.speedups(memory, [it.name for it in libraries.mpis])
        yield mean_row("  against the best MPI", over_mpi, None)
        # Where even the bare loop misses the target, it stands for what the hardware allows.
        ceiling = statistics.geometric_mean(race.speedups(bare[memory].name, names).values())
        what = f"  against the bare loop, which reaches {ceiling:.3g}x"
        over_bare = race.speedups(memory, [bare[memory].name])
        yield mean_row(what, over_bare, 0.95 if ceiling < target else None)


def collectives(setup: Setup) -> Iterator[Row]:
    ours = [setup.shm(memory, "--memory", memory) for memory in ("device", "host")]
    peers = [mpi.name for mpi in setup.libraries.mpis]
    every: dict[str, dict[str, float]] = {"device": {}, "host": {}}
    for sweep, device, host in [
        # Each call then rewrites its input, which cannot stay in a peer's cache.
        (Sweep("all_reduce", SIZES, in_place=True), None, None),
        (Sweep("broadcast", SIZES, in_place=True), 1.5, None),
        (Sweep("reduce", SIZES), 1.5, None),
        (Sweep("all_gather", SIZES[1:]), 1.5, None),
        (Sweep("reduce_scatter", SIZES[1:]), 1.5, None),
        (Sweep("all_to_all", SIZES[1:]), 1.5, None),
    ]:
        race = Race(sweep, [*ours, *setup.libraries.mpis], setup.rules)
        name = sweep.collective + (" in place" if sweep.in_place else "")
        for memory, target in ("device", device), ("host", host):
            ratios = race.speedups(memory, peers)
            every[memory] |= {f"{name}, {size_name(size)}": it for size, it in ratios.items()}
            yield mean_row(f"{name}, {memory} memory", ratios, target)
    yield least_row("any of these at any size, device memory", every["device"], 0.9)
    yield least_row("any of these at any size, host memory", every["host"], 0.7)


def crowded(setup: Setup) -> Iterator[Row]:
    peers = [it for it in setup.libraries.mpis if it.mpi.yielding]
    for ranks in 4, 8:
        sweep = Sweep("all_reduce", [32, KIB, 32 * KIB, MIB], ranks)
        race = Race(sweep, [setup.shm("device"), *peers], setup.rules)
        ratios = race.speedups("device", [mpi.name for mpi in peers])
        yield mean_row(f"all_reduce, {ranks} ranks on 2 cores", ratios, 1.2)


def narrow_floats(setup: Setup) -> Iterator[Row]:
    dtypes = [setup.shm(dtype, "-d", dtype) for dtype in ("f32", "bf16", "f16")]
    race = Race(Sweep("all_reduce", [MIB, 4 * MIB, 16 * MIB, 64 * MIB]), dtypes, setup.rules)
    for dtype in "bf16", "f16":
        ratios = {size_name(size): it for size, it in race.speedups(dtype, ["f32"]).items()}
        yield least_row(f"{dtype} all_reduce from 1 MiB, against f32", ratios, 0.8)


def derived(setup: Setup) -> Iterator[Row]:
    routes = [setup.shm("native"), setup.shm("derived", "--option", "methods=required")]
    moving = ["broadcast", "all_gather", "all_to_all", "all_to_all_v", "gather", "scatter"]
    for names, limit in (moving, 2), (["reduce", "reduce_scatter"], 4):
        for name in names:
            costs = {}
            for ranks in 2, 4:
                race = Race(Sweep(name, [MIB, 8 * MIB, 64 * MIB], ranks), routes, setup.rules)
                for size, ratio in race.speedups("native", ["derived"]).items():
                    costs[f"{ranks} ranks, {size_name(size)}"] = ratio
            where = max(costs, key=costs.__getitem__)
            what = f"derived {name}, time against native"
            yield Row(what, costs[where], "x", at_most=limit, remark=where)


def ranks(setup: Setup) -> Iterator[Row]:
    slowest = [max(setup.on_ranks(8, "init", time.time() + 0.5)["init"]) for _ in range(7)]
    median = statistics.median(slowest)
    yield Row("init of 8 ranks", median, " ms", at_most=50, remark=with_spread(slowest))
    for count in 2, 8:
        costs = setup.on_ranks(count, "footprint")
        what = f"memory beyond the buffers, {count} ranks"
        yield Row(what, max(costs["memory"]), " MiB", at_most=32)
        what = f"CPU in a wait of 500 ms, {count} ranks"
        yield Row(what, max(costs["waiting"]), " ms", at_most=5)


def scaling(setup: Setup) -> Iterator[Row]:
    small, large = sizes = [128 * MIB // 10 // 64 * 64, 128 * MIB]
    sweep = Sweep("all_reduce", sizes)

    def memcpy(size: int) -> float:
        return statistics.median(figures(run(*setup.costs("memcpy", size)))["memcpy"]) / 1e3

    timers: dict[str, Callable[[int], float]] = {"memcpy": memcpy}
    for memory in "device", "host":
        timers[memory] = partial(setup.shm(memory, "--memory", memory).time, sweep)
    turns = {f"{name} {it}": partial(timer, it) for name, timer in timers.items() for it in sizes}
    distance, micros = setup.rules.heat(turns)
    print(f"\nall_reduce and memcpy by bytes, cores {distance:.0f} ns apart: µs per call")
    print(*(f"{name:>18}{with_spread(times):>16}" for name, times in micros.items()), sep="\n")

    def growth(name: str) -> float:
        per_byte = {it: statistics.median(micros[f"{name} {it}"]) / it for it in sizes}
        return per_byte[large] / per_byte[small]

    for memory in "device", "host":
        what = f"time per byte at 128 MiB against 12.8 MiB, {memory} memory"
        yield Row(
            what, growth(memory), "x", at_most=growth("memcpy"), remark="the limit is memcpy's"
        )


PARTS: dict[str, Callable[[Setup], Iterator[Row]]] = {
    part.__name__.replace("_", "-"): part
    for part in (
        calls,
        all_reduce,
        collectives,
        crowded,
        narrow_floats,
        inference,
        python,
        pytorch,
        derived,
        ranks,
        scaling,
    )
}
