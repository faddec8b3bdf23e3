"""NCCL's Python clients on a preloaded libnccl.so.2: clients.py nccl4py|cupy|torch."""

import multiprocessing
import sys

import numpy as np

RANKS = 2
FLOAT32, SUM, MAX, NULL_STREAM = 7, 0, 2, 0
OUR_IDS_START = b"cclkit\0"


class Nccl4py:
    def __init__(self):
        from nccl.bindings import nccl

        self.nccl = nccl
        self.group_start, self.group_end = nccl.group_start, nccl.group_end

    def unique_id(self):
        return bytes(self.nccl.get_unique_id())

    def join(self, unique_id, rank):
        unique_id = self.nccl.UniqueId.from_buffer(bytearray(unique_id))
        self.comm = self.nccl.comm_init_rank(RANKS, unique_id, rank)
        assert self.nccl.comm_user_rank(self.comm) == rank

    def call(self, name, *arguments):
        getattr(self.nccl, name)(*arguments, self.comm, NULL_STREAM)

    def leave(self):
        self.nccl.comm_destroy(self.comm)


class CuPy:
    def __init__(self):
        from cupy.cuda import nccl

        self.nccl = nccl
        self.group_start, self.group_end = nccl.groupStart, nccl.groupEnd

    def unique_id(self):
        return self.nccl.get_unique_id()

    def join(self, unique_id, rank):
        self.comm = self.nccl.NcclCommunicator(RANKS, unique_id, rank)
        assert self.comm.rank_id() == rank

    def call(self, name, *arguments):
        first, *rest = name.split("_")
        getattr(self.comm, first + "".join(rest).title())(*arguments, NULL_STREAM)

    def leave(self):
        self.comm.destroy()


def run_rank(kind, unique_id, rank):
    client = kind()
    client.join(unique_id, rank)
    inputs = np.arange(RANKS * 4, dtype="f4").reshape(RANKS, 4) ** 2
    send = inputs[rank].ctypes.data

    for name, arguments, expected in [
        ("all_reduce", (4, FLOAT32, SUM), inputs.sum(0)),
        (
            "reduce",
            (4, FLOAT32, MAX, 0),
            inputs.max(0) if rank == 0 else np.full(4, -1),
        ),
        ("broadcast", (4, FLOAT32, 1), inputs[1]),
        ("all_gather", (4, FLOAT32), inputs),
        ("reduce_scatter", (2, FLOAT32, SUM), inputs.sum(0).reshape(RANKS, 2)[rank]),
    ]:
        output = np.full(expected.shape, -1, dtype="f4")
        client.call(name, send, output.ctypes.data, *arguments)
        np.testing.assert_array_equal(output, expected, name)

    output = np.full(4, -1, dtype="f4")
    client.group_start()
    client.call("recv", output.ctypes.data, 4, FLOAT32, 1 - rank)
    client.call("send", send, 4, FLOAT32, 1 - rank)
    client.group_end()
    np.testing.assert_array_equal(output, inputs[1 - rank])
    client.leave()


def main(name):
    if name == "torch":
        import torch

        assert torch.cuda.nccl.unique_id().startswith(OUR_IDS_START), "another NCCL answered"
        return
    kind = {"nccl4py": Nccl4py, "cupy": CuPy}[name]
    unique_id = kind().unique_id()
    assert unique_id.startswith(OUR_IDS_START), "another NCCL answered"
    with multiprocessing.get_context("spawn").Pool(RANKS) as pool:
        pool.starmap(run_rank, [(kind, unique_id, rank) for rank in range(RANKS)], chunksize=1)


if __name__ == "__main__":
    main(sys.argv[1])
    print(f"{sys.argv[1]} passed")
