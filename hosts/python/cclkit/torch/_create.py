"""Making a group from PyTorch's arguments: which adaptor serves which device."""

from typing import Any

import torch
import torch.distributed as dist

from cclkit import _vendors
from cclkit._error import invalid, unsupported
from cclkit.torch import _options, _release, _request
from cclkit.torch._plan import Plan
from cclkit.torch._process_group import ProcessGroup

_BUILT_IN = {"cpu": "shm", "cuda": "nccl", "npu": "hccl"}
_CUSTOM = dist.ProcessGroup.BackendType.CUSTOM

# `init_process_group`'s `device_id`, which holds for the groups made after it.
_default_device_id: torch.device | None = None


def create_group(backend: str, options: Any, pg_options: Any) -> Any:
    request = _request.current.get(_request.Request(backend))
    if backend not in request.made:
        request.made[backend] = _create(backend, options, _options.own(pg_options), request)
    return request.made[backend]


def _create(backend: str, options: Any, own: _options.Options, request: _request.Request) -> Any:
    global _default_device_id
    if getattr(options, "enable_reconfigure", False):
        raise unsupported("a cclkit group cannot be reconfigured", "do not pass enable_reconfigure")
    pairs = (pair.split(":") for pair in request.backend.lower().split(",") if ":" in pair)
    listed = {device.strip(): name.strip() for device, name in pairs}
    others = {device: name for device, name in listed.items() if name != backend}
    global_ranks = list(options.global_ranks_in_group)
    if not global_ranks:
        global_ranks, _default_device_id = list(range(options.group_size)), request.device_id
    # "cpu:cclkit" leaves the accelerator alone, and a bare name does not.
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    wanted = [accelerator.type] if accelerator else []
    wanted = [device for device in wanted if not listed or listed.get(device) == backend]
    wanted += ["cpu"] * ("cpu" not in others)
    named = own.adaptor or (_vendors.chosen_by_variable() if backend == "cclkit" else backend)
    plan = Plan(
        backend,
        options.group_id,
        options.store,
        options.group_rank,
        global_ranks,
        options.timeout,
        request.device_id or _default_device_id,
        {"*": named} if named else {it: name for it in wanted if (name := _adaptor_for(it))},
        own.options,
    )
    # PyTorch holds one backend of each type, and all that it does not ship have the same.
    shares_type = any(dist.Backend.backend_type_map.get(it) == _CUSTOM for it in others.values())
    if _release.current() >= _release.PYTHON_BACKENDS and not shares_type:
        from cclkit.torch._backend import attach

        return attach(plan, options.process_group, wanted)
    if not (others and request.with_backend):
        return ProcessGroup(plan, {})
    group = request.with_backend(",".join(f"{device}:{name}" for device, name in others.items()))
    return ProcessGroup(plan, dict.fromkeys(others, group))


def _adaptor_for(device_type: str) -> str | None:
    if device_type == "cpu":
        return _BUILT_IN["cpu"]
    vendors = {name: _vendors.find(name) for name in _vendors.names()}
    fitting = [name for name, it in vendors.items() if it and it.device_type == device_type]
    if len(fitting) > 1:
        raise invalid(
            f"adaptors {' and '.join(fitting)} all support {device_type} tensors",
            "name one as the backend, or in CCLKIT_ADAPTOR",
        )
    return fitting[0] if fitting else _BUILT_IN.get(device_type)
