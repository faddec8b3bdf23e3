"""The speed targets of calls from Python."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from contenders import HERE, Sweep, figures, run
from race import size_name, with_spread
from rows import KIB, MIB, Row, Setup, least_row, mean_row


def launch(setup: Setup, script: str, *arguments: object) -> str:
    if setup.python is None:
        raise ValueError("this part needs --python")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    return run(setup.python, *launcher, "--nproc-per-node", 2, HERE / script, *arguments)


def results_of(setup: Setup, script: str, *arguments: object) -> Any:
    """Through a file, since DeepSpeed prints its own lines."""
    with tempfile.NamedTemporaryFile() as results:
        launch(setup, script, results.name, *arguments)
        return json.loads(Path(results.name).read_text())


def inference(setup: Setup) -> Iterator[Row]:
    sizes = [8 * KIB << 2 * step for step in range(6)]
    for dtype, result in results_of(setup, "inference_sweep.py", setup.vllm or "", *sizes).items():
        micros, absent = result["micros"], result["not_run"]
        print(f"\nall_reduce on {dtype} tensors: µs per call")
        print(f"{'':>10}", *(f"{name:>15}" for name in micros))
        for index, size in enumerate(sizes):
            print(
                f"{size_name(size):>10}",
                *(f"{with_spread(it[index]):>15}" for it in micros.values()),
            )
        print(*(f"{name} was not run: {why}\n" for name, why in absent.items()), sep="", end="")

        medians = {name: list(map(statistics.median, it)) for name, it in micros.items()}
        ours = medians.pop("cclkit")
        if absent:
            what = f"{dtype} tensors, against the faster of vLLM and DeepSpeed"
            yield Row(what, None, "x", 1.5, remark=f"not run: {', '.join(absent)}")
        if medians:
            ratios = {
                size: min(theirs[index] for theirs in medians.values()) / ours[index]
                for index, size in enumerate(sizes)
            }
            yield mean_row(f"{dtype} tensors, against {' or '.join(medians)}", ratios, 1.5)
            by_name = {size_name(size): ratio for size, ratio in ratios.items()}
            yield least_row("  at the worst size", by_name, 1)


def python(setup: Setup) -> Iterator[Row]:
    def rust_call() -> float:
        return setup.shm("", "--memory", "host").time(Sweep("all_reduce", [4], in_place=True), 4)

    before, micros, after = rust_call(), results_of(setup, "call_sweep.py"), rust_call()
    print("\n4 bytes from Python: µs per call")
    print(*(f"{name:>20}{with_spread(it):>16}" for name, it in micros.items()), sep="\n")
    median = {name: statistics.median(it) for name, it in micros.items()}
    # The cores may have moved apart or together in between, so the stricter limit counts.
    rust = min(before, after)
    remark = f"add_ takes {median['add_']:.3g} µs, and the Rust call {rust:.2g}"
    for kind in "tensor", "array":
        what = f"Communicator.all_reduce of a 4-byte {kind}"
        yield Row(what, median[kind], " µs", at_most=median["add_"] + rust, remark=remark)
    what = "dist.all_reduce of 4 bytes, against an idle backend"
    remark = f"{median['cclkit backend']:.3g} µs against {median['idle backend']:.3g}"
    yield Row(
        what, median["cclkit backend"] / median["idle backend"], "x", at_most=1.25, remark=remark
    )


def pytorch(setup: Setup) -> Iterator[Row]:
    small, large = [4, 64, KIB, 16 * KIB, 64 * KIB], [16 * MIB]
    micros = figures(launch(setup, "torch_sweep.py", *small, *large))
    print(f"\nall_reduce from PyTorch: µs per call\n{'':>10}{'cclkit':>16}{'Gloo':>16}")
    for what, sizes, target in ("4 B to 64 KiB", small, 5), ("16 MiB", large, 2):
        ratios = {}
        for size in sizes:
            ours, gloo = micros[f"cclkit/{size}"], micros[f"gloo/{size}"]
            print(f"{size_name(size):>10}{with_spread(ours):>16}{with_spread(gloo):>16}")
            ratios[size_name(size)] = statistics.median(gloo) / statistics.median(ours)
        yield least_row(f"all_reduce from PyTorch, {what}, against Gloo", ratios, target)
