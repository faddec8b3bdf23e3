"""Sums an array across the ranks: cclkit run --ranks 4 -- python all_reduce.py"""

import array
import sys

import cclkit

with cclkit.Communicator.from_launcher() as comm:
    own = comm.rank + 1
    values = array.array("f", [own, 10 * own, 100 * own])
    comm.all_reduce(values)
    # One write, so that the lines of the ranks do not mix.
    sys.stdout.write(f"rank {comm.rank} of {comm.world_size}: {values.tolist()}\n")
