"""From tensors of any layout to the dense memory that a call needs, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from cclkit import _native
from cclkit._error import invalid, unsupported
from cclkit.torch import _npu
from cclkit.torch._engine import Engine

_CPU = torch.device("cpu")

# Whether it is sent, and its address, count, dtype and peer.
Message = tuple[bool, int, int, int, int]


@dataclass
class Kernels:
    """What PyTorch's own kernels do for one step, and the caller's tensors that they touch."""

    before: list[Callable[[], object]] = field(default_factory=list)
    after: list[Callable[[], object]] = field(default_factory=list)
    read: list[torch.Tensor] = field(default_factory=list)
    written: list[torch.Tensor] = field(default_factory=list)

    def extend(self, other: Kernels) -> None:
        self.before += other.before
        self.after += other.after
        self.read += other.read
        self.written += other.written


class Call:
    """The steps of one call, or of one batch of calls, on tensors of one device."""

    def __init__(self, engine: Engine, device: torch.device) -> None:
        self.engine = engine
        self.device = device
        self.on_host = device.type == "cpu" or device.type != engine.device_type
        self.is_barrier = False
        self.steps: list[tuple[_native.Step, Kernels]] = []
        self.messages: list[tuple[Message, Kernels]] = []
        # Those of the step that is being described.
        self.kernels = Kernels()
        self.owners: list[torch.Tensor] = []
        self.outputs: list[torch.Tensor] = []
        self._place = _CPU if self.on_host else device
        if device.type != "cpu":
            self._check_device()

    def _check_device(self) -> None:
        ours = self.engine.device
        if self.on_host and self.engine.comm.is_strict:
            raise unsupported(
                f"adaptor {ours.adaptor!r} reaches {self.device.type} tensors only through host "
                "memory, which strict mode refuses",
                "CCLKIT_STRICT=1 turns on strict mode; unset it to allow this",
            )
        if not self.on_host and self.device.index not in (None, ours.index):
            raise invalid(
                f"the tensor is on {self.device}, and the group on {self.device.type}:{ours.index}",
                f"pass device_id=torch.device('{self.device}') to init_process_group",
            )

    def read(self, tensor: torch.Tensor) -> torch.Tensor:
        """The values of `tensor`, in memory that a step can use."""
        tensor = self._check(tensor)
        return self._own(tensor) if self._is_usable(tensor) else self.joined([tensor])

    def write(self, tensor: torch.Tensor, *, reads: bool = False) -> torch.Tensor:
        """Memory that a step can use, whose values end up in `tensor`."""
        tensor = self._check(tensor)
        if self._is_usable(tensor):
            self.outputs.append(tensor)
            return self._own(tensor)
        return self.split_into([tensor], self.joined([tensor]) if reads else None)

    def joined(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """Flat memory that gets the tensors' values, one after another, when the step begins."""
        flat, aliases = self._flat_for(tensors), self._aliases(tensors)
        self.kernels.read += aliases
        self.kernels.before.append(lambda: [to.copy_(it) for to, it in _pieces(flat, aliases)])
        return flat

    def split_into(
        self, tensors: Sequence[torch.Tensor], flat: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Flat memory whose values end up in the tensors, one after another."""
        source, aliases = self._flat_for(tensors) if flat is None else flat, self._aliases(tensors)
        for alias in aliases:
            if any(n > 1 and not step for n, step in zip(alias.shape, alias.stride(), strict=True)):
                raise invalid("elements of an output overlap in memory", "pass a clone() of it")
        self.outputs.extend(tensors)
        self.kernels.written += aliases
        self.kernels.after.append(lambda: [it.copy_(of) for of, it in _pieces(source, aliases)])
        return source

    def scaled(self, values: torch.Tensor, factor: float) -> torch.Tensor:
        """Memory that gets `values` times `factor` when the step begins."""
        product = self._flat_for([values]).view(values.shape)
        self.kernels.read.append(values)
        self.kernels.before.append(lambda: torch.mul(values, factor, out=product))
        return product

    def add(self, step: _native.Step) -> None:
        self.steps.append((step, self.kernels))
        self.kernels = Kernels()

    def add_message(self, message: Message) -> None:
        self.messages.append((message, self.kernels))
        self.kernels = Kernels()

    def transfers(self, as_one_batch: bool = False) -> list[tuple[_native.Step, Kernels]]:
        """The messages as one batch, but for those that progress on their own."""
        steps, batch, of_batch = [], [], Kernels()
        are_independent = self.engine.transfers_are_independent and not as_one_batch
        for message, kernels in self.messages:
            if are_independent and message[-1] != self.engine.rank:
                steps.append((_native.transfers([message]), kernels))
            else:
                batch.append(message)
                of_batch.extend(kernels)
        return [*steps, (_native.transfers(batch), of_batch)] if batch else steps

    def _check(self, tensor: torch.Tensor) -> torch.Tensor:
        if hasattr(tensor, "trigger_wait"):
            tensor = tensor.trigger_wait()
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise unsupported(
                "this collective or transfer takes only dense tensors", "use to_dense() first"
            )
        if hasattr(tensor, "__tensor_flatten__"):
            raise unsupported(
                f"a {type(tensor).__name__} has no memory of its own", "pass the tensor inside it"
            )
        if tensor.device.type != self.device.type or (
            self.device.index is not None and tensor.device != self.device
        ):
            raise invalid(
                f"one call has tensors on both {self.device} and {tensor.device}",
                "move them to one device",
            )
        return tensor

    def _is_usable(self, tensor: torch.Tensor) -> bool:
        is_lazy = tensor.is_conj() or tensor.is_neg()
        is_dense = tensor.is_contiguous() and not _npu.has_internal_format(tensor)
        return is_dense and not is_lazy and tensor.is_cpu == self.on_host

    def _own(self, tensor: torch.Tensor) -> torch.Tensor:
        # An alias keeps the memory even if the caller points the tensor elsewhere. This one has its
        # own version, so that a copy into it is as unseen by autograd as a transfer is.
        self.owners.append(tensor.data)
        return self.owners[-1]

    def _aliases(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [self._own(self._check(tensor)) for tensor in tensors]

    def _flat_for(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        check_dtypes(*map(self._check, tensors))
        return self.scratch(sum(tensor.numel() for tensor in tensors), tensors[0].dtype)

    def scratch(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        """Flat memory that a step can use, until the call has finished."""
        self.owners.append(torch.empty(count, dtype=dtype, device=self._place))
        return self.owners[-1]


def check_dtypes(*tensors: torch.Tensor) -> None:
    for tensor in tensors[1:]:
        if tensor.dtype != tensors[0].dtype:
            raise invalid(
                f"one call has tensors of both {tensors[0].dtype} and {tensor.dtype}",
                "cast them to one dtype, or make one call for each dtype",
            )


def _pieces(
    flat: torch.Tensor, tensors: Sequence[torch.Tensor]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return [(piece.view(it.shape), it) for piece, it in zip(pieces, tensors, strict=True)]
