"""What cclkit's Python package needs to know about this adaptor."""

from pathlib import Path

plugin = Path(__file__).with_name("{{plugin}}")

# CHANGE: once PyTorch has a device for your card, name it, so that tensors are not copied. If the
# adaptor has `adopt_stream` and the device's `torch.Stream` has no `native_handle`, also give the
# handle of the current stream; with neither, PyTorch's stream is synchronised around each call.
#
#     device_type = "acme"
#
#     def current_stream(device_index: int) -> int:
#         import torch
#
#         return torch.acme.current_stream(device_index).acme_stream
