"""Collective communication on any cclkit adaptor.

`Communicator` works on arrays. PyTorch needs no import from here: its backend is named "cclkit".
"""

from cclkit._communicator import Communicator, unique_id
from cclkit._error import Error
from cclkit._native import VERSION as __version__

__all__ = ["Communicator", "Error", "__version__", "unique_id"]
