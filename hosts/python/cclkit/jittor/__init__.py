"""Jittor's `mpi_*` collectives on any adaptor: `python -m cclkit.jittor SCRIPT [ARGUMENTS]`."""
