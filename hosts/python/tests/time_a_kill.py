"""Measures how soon the other ranks raise after `kill -9`, and fails from one second on."""

import tempfile
from pathlib import Path

from test_torch_failures import seconds_until_a_killed_rank_is_named

for adaptor in ("shm", "sim"):
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds_until_a_killed_rank_is_named(adaptor, Path(folder))
    print(f"{adaptor}: named after {seconds:.3f} s", flush=True)
    assert seconds < 1
