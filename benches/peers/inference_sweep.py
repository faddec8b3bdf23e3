"""Times all_reduce on ordinary tensors, called directly in cclkit, DeepSpeed and vLLM.

    torchrun --nproc-per-node 2 inference_sweep.py RESULTS.json VLLM_FOLDER BYTES...

VLLM_FOLDER is empty where vLLM cannot run.
"""

import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cclkit
import deepspeed
import torch
import torch.distributed as dist
from turns import bind_to_core, check_sum, take_turns

AllReduce = Callable[[torch.Tensor], object]


def start_deepspeed() -> int:
    """Also makes the default group. It returns 1 for its AVX2 code, and 2 for AVX-512."""
    os.environ["LOCAL_SIZE"] = os.environ["LOCAL_WORLD_SIZE"]
    deepspeed.init_distributed("gloo")
    dist.barrier()
    # It never removes its shared memory, which every rank has mapped by now.
    job = "_".join(
        [str(os.getuid()), *map(os.environ.__getitem__, ("MASTER_ADDR", "MASTER_PORT", "RANK"))]
    )
    Path(f"/dev/shm/deepspeed_allreduce_buffer_{job}").unlink()
    return int(deepspeed.comm.comm.cdb.shm_vector_kernel_level)


def start_vllm(folder: Path) -> AllReduce:
    library = "_C" if torch.cpu._is_avx512_bf16_supported() else "_C_AVX512"
    torch.ops.load_library(folder / f"vllm/{library}.abi3.so")
    name = f"compare-{os.environ['MASTER_PORT']}"
    handle = torch.ops._C.init_shm_manager(name, 2, dist.get_rank(), torch.get_num_threads())
    dist.barrier()
    torch.ops._C.join_shm_manager(handle, name)
    dist.barrier()
    return partial(torch.ops._C.shm_allreduce, handle)


def measure(
    libraries: dict[str, AllReduce], dtype: torch.dtype, sizes: list[int]
) -> dict[str, list[list[float]]]:
    """By library, size and round."""
    micros = defaultdict(list)
    for size in sizes:
        tensor = torch.zeros(size // dtype.itemsize, dtype=dtype)
        calls = {name: partial(call, tensor) for name, call in libraries.items()}
        for name, rounds in take_turns(calls, min(2000, (64 << 20) // size)).items():
            micros[name].append(rounds)
            check_sum(name, tensor, calls[name])
    return micros


def main() -> None:
    output, vllm, *sizes = sys.argv[1:]
    level = start_deepspeed()
    bind_to_core()
    ids = [cclkit.unique_id()]
    dist.broadcast_object_list(ids)
    results = {}
    with cclkit.Communicator(ids[0], dist.get_rank(), 2, adaptor="shm") as comm:
        vllms = start_vllm(Path(vllm)) if vllm else None
        deepspeeds = torch.ops.deepspeed.inference_all_reduce_
        for name, dtype, needed in ("f32", torch.float32, 1), ("bf16", torch.bfloat16, 2):
            peers = {"DeepSpeed": deepspeeds if level >= needed else None, "vLLM": vllms}
            running = {peer: call for peer, call in peers.items() if call}
            results[name] = {
                "micros": measure(
                    {"cclkit": comm.all_reduce, **running}, dtype, [*map(int, sizes)]
                ),
                "not_run": dict.fromkeys(
                    sorted(peers.keys() - running),
                    "this CPU lacks the vector instructions that it needs",
                ),
            }
    if dist.get_rank() == 0:
        Path(output).write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
