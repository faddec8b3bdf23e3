"""`--adaptor torch:BACKEND`, through the command in COMMAND, or else this Python's own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest

COMMAND = [os.environ["COMMAND"]] if "COMMAND" in os.environ else [sys.executable, "-m", "cclkit"]
ACME = ["--adaptor", "torch:acme", "--option", "import=acme_backend"]


def sum_of(dtype, count=200):
    return f"--filter=all_reduce/{dtype}/sum/ranks=2/count={count}"


def environment(**variables):
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {**os.environ, "PYTHONPATH": ":".join(paths), "PATH": path, **variables}


def cclkit(status, *arguments, command=COMMAND, **variables):
    done = subprocess.run(
        [*command, *arguments],
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture
def report(tmp_path):
    def run(*arguments, **variables):
        cclkit(*arguments, "--json", tmp_path / "report.json", **variables)
        return json.loads((tmp_path / "report.json").read_text())

    return run


def statuses(report):
    return [case["status"] for case in report["cases"]]


def test_gloo_breaks_two_rules_and_refuses_u32(report):
    found = report(1, "conform", "--adaptor=torch:gloo", "--level=quick", "--ranks=3")
    assert {finding["rule"] for finding in found["findings"]} == {"R10", "R13"}
    cases = [case for case in found["cases"] if case["id"].startswith("all_reduce/u32/")]
    assert {case["status"] for case in cases} == {"skipped"}
    assert found["summary"]["passed"] > 400


def test_what_a_backend_refuses_or_lacks_is_skipped_and_never_derived(report):
    found = report(0, "conform", *ACME, "--level=quick", "--ranks=2")
    passed = [case for case in found["cases"] if case["status"] == "passed"]
    families = {case["id"].split("/")[0] for case in passed}
    assert families >= {"all_reduce", "send_recv", "order", "lifecycle", "program"}
    assert not families & {"reduce", "broadcast", "all_gather", "all_to_all"}
    assert {case["route"] for case in passed} <= {"native", None}
    doubles = [case for case in found["cases"] if case["id"].startswith("all_reduce/f64/")]
    assert {(case["status"], case["message"]) for case in doubles} == {
        ("skipped", "the backend refuses it: TypeError: the chip has no doubles")
    }


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash", ["rank 1 was killed by SIGSEGV", "acme_backend.py"]),
        ("hang", ["hung: no rank made progress"]),
        ("long", ["RuntimeError: the buffer is too long"]),
        ("poison", ["RuntimeError: the link is down"]),
    ],
)
def test_a_fault_is_no_refusal_and_fails_one_case(report, fault, words):
    cases = [sum_of(dtype) for dtype in ("f32", "bf16", "f64", "i32")]
    limit = "--timeout=5" if fault == "hang" else "--timeout=60"
    found = report(1, "conform", *ACME, limit, *cases, ACME_FAULT=fault)
    assert statuses(found) == ["passed", "failed", "skipped", "passed"]
    assert all(word in found["cases"][1]["message"] for word in words), found["cases"][1]


def test_a_leak_in_the_backend_is_found():
    printed = cclkit(1, "conform", *ACME, "--filter=lifecycle/release/ranks=2", ACME_FAULT="leak")
    assert "kept growing: file descriptors" in printed


def test_a_backend_can_be_the_reference(report):
    cases = [sum_of("f32"), sum_of("f64")]
    options = "torch:acme.import=acme_backend"
    found = report(0, "conform", "--reference=torch:acme", *cases, CCLKIT_OPTIONS=options)
    assert (found["reference"]["compared"], found["reference"]["lacking"]) == (1, 1)


def test_bench_times_what_the_backend_takes(report):
    found = report(0, "bench", "all_reduce", *ACME, "-b1k", "-e1k", "-dfloat,double")
    assert [(row["type"], row["in_place"]["nwrong"]) for row in found["results"]] == [("float", 0)]
    assert found["skipped"] == [
        "double sum: the backend refuses it: TypeError: the chip has no doubles"
    ]
    assert "no doubles" in cclkit(2, "bench", "all_reduce", *ACME, "-ddouble")


def test_doctor_shows_the_refusals(report):
    found = report(0, "doctor", *ACME)
    sums = [row for row in found["routes"] if (row["call"], row["op"]) == ("all_reduce", "sum")]
    routes = {row["dtype"]: row["route"] for row in sums}
    assert (routes["f32"], routes["f64"]) == ("native", None)
    assert found["library"]["path"].endswith("torch")


def test_it_reads_as_users_type_it():
    options = "Device = CPU, Async-Op=True, features=Threads + independent-transfers\r\n"
    cclkit(0, "conform", sum_of("f32"), CCLKIT_ADAPTOR=" Torch: GLOO\r", CCLKIT_OPTIONS=options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("torch:glue", ["has no backend 'glue'", "gloo", "import="]),
        ("torch:xccl", ["built without the backend 'xccl'"]),
        ("torch:", ["torch:gloo"]),
        ("torch:cpu:gloo,cuda:nccl", ["name one", "device="]),
        ("torch:gloo --option import=torch_acme", ["cannot import torch_acme"]),
        ("torch:gloo --option device=xpu", ["sees no xpu device"]),
        ("torch:gloo --option device=gpu", ["device=gpu", "device=cuda"]),
        ("torch:gloo --option features=abrot", ["abrot", "abort"]),
        ("torch:gloo --option module=x", ['no option "module"', "import"]),
    ],
)
def test_bad_input_says_what_to_do(arguments, words):
    printed = cclkit(2, "conform", sum_of("f32"), "--adaptor", *arguments.split())
    assert all(word in printed for word in words), printed


@pytest.mark.skipif("COMMAND" not in os.environ, reason="the wheel's command has its own Python")
def test_a_missing_python_or_pytorch_says_what_to_do(tmp_path):
    arguments = ["conform", "--adaptor=torch:gloo"]
    assert "cannot run python3" in cclkit(2, *arguments, PATH=str(tmp_path))
    venv.create(tmp_path)
    printed = cclkit(2, *arguments, PATH=str(tmp_path / "bin"))
    assert f"{tmp_path}/bin/python3 cannot import PyTorch" in printed
    assert "pip install torch" in printed


def processes_with(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [path] * (mark.encode() in path.read_bytes())
    return found


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_no_process_outlives_a_killed_command(tmp_path):
    arguments = [*COMMAND, "conform", *ACME, "--timeout=500", sum_of("bf16")]
    variables = environment(ACME_FAULT="hang", MARK=str(tmp_path))
    with subprocess.Popen(arguments, env=variables) as command:
        try:
            # The command, the process that imported PyTorch, and two of its forks.
            eventually(lambda: len(processes_with(f"MARK={tmp_path}")) >= 4)
        finally:
            command.send_signal(signal.SIGKILL)
    eventually(lambda: not processes_with(f"MARK={tmp_path}"))
