import pytest
import torch.distributed as dist
import train_megatron
from jobs import run_group
from megatron.core import parallel_state


@pytest.mark.parametrize(("tensor", "pipeline"), [(1, 8), (2, 2)])
def test_gpt_trains_to_gloos_losses(tensor, pipeline):
    def body(rank, size):
        return train_megatron.run(tensor, pipeline)

    expected = run_group(body, 8, backend="gloo")
    assert len(set(expected[-1])) == 3
    for adaptor in ("shm", "sim"):
        for losses, gloos in zip(run_group(body, 8, adaptor), expected, strict=True):
            assert losses == pytest.approx(gloos, abs=1e-5, rel=0), adaptor


@pytest.mark.parametrize("adaptor", ["shm", "sim"])
def test_objects_gather_with_context_parallelism_and_no_gloo_group(adaptor):
    def body(rank, size):
        parallel_state.initialize_model_parallel(
            context_parallel_size=2, create_gloo_process_groups=False
        )
        group = parallel_state.get_data_parallel_group()
        gathered = [None, None] if group.rank() == 0 else None
        dist.gather_object({"rank": rank}, gathered, group=group, group_dst=0)
        return gathered

    expected = [[{"rank": 0}, {"rank": 2}], [{"rank": 1}, {"rank": 3}], None, None]
    assert run_group(body, 4, adaptor) == expected
