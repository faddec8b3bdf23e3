"""Imports PyTorch once, and forks a worker for each device that a rank opens.

Standard input is the listening socket. A client is told which PyTorch this is. If it then sends its
descriptors, it is told its worker's id, and later how that ended. Hanging up kills the worker.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import select
import signal
import socket
import struct
import sys
import traceback
import types
from typing import Any, NoReturn

OLDEST = (2, 7)
PR_SET_PDEATHSIG = 1


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def load(sources: list[tuple[str, str]]) -> dict[str, Any]:
    """Imports PyTorch and the worker's modules, and returns the greeting for clients."""
    try:
        import torch.distributed

        if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
            raise ImportError(f"it is {torch.__version__}, and 2.7 or newer is needed")
        if not torch.distributed.is_available():
            raise ImportError("it was built without torch.distributed")
    except Exception as error:
        message = f"{sys.executable} cannot import PyTorch: {error}"
        advice = "activate a Python environment with PyTorch, or run: pip install torch"
        return {"error": {"kind": "unavailable", "message": message, "help": advice}}
    for name, source in sources:
        module = sys.modules[name] = types.ModuleType(name)
        exec(compile(source, f"<{name}>", "exec"), vars(module))
    # Otherwise a worker's first collection would copy every page that holds an object.
    gc.freeze()
    return {"ok": [os.path.dirname(torch.__file__), torch.__version__]}


def tell(client: socket.socket, answer: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        client.sendall(json.dumps(answer).encode() + b"\n")


class Server:
    def __init__(self, greeting: dict[str, Any]) -> None:
        self.greeting = greeting
        self.pid = os.getpid()
        self.listener = socket.socket(fileno=os.dup(0))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self.workers: dict[socket.socket, int | None] = {}
        self.signals, self.wakeup = socket.socketpair()
        self.wakeup.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self.wakeup.fileno())

    def serve(self) -> NoReturn:
        while True:
            for ready in select.select([self.listener, self.signals, *self.workers], [], [])[0]:
                if ready is self.listener:
                    self.accept()
                elif ready is self.signals:
                    self.signals.recv(4096)
                    self.reap()
                else:
                    self.hear(ready)

    def accept(self) -> None:
        client, _ = self.listener.accept()
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        # A worker imports whatever module its client names.
        if struct.unpack("iII", credentials)[1] == os.geteuid():
            tell(client, self.greeting)
            if "ok" in self.greeting:
                self.workers[client] = None
                return
        client.close()

    def hear(self, client: socket.socket) -> None:
        try:
            descriptors = socket.recv_fds(client, 1, 3)[1]
        except OSError:
            descriptors = []
        if descriptors:
            self.workers[client] = os.fork() or self.become_worker(*descriptors)
            tell(client, {"ok": self.workers[client]})
            for descriptor in descriptors:
                os.close(descriptor)
            return
        client.close()
        if worker := self.workers.pop(client):
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError):
                    kill(worker, signal.SIGKILL)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for client, worker in self.workers.items():
                    if worker == ended[0]:
                        self.workers[client] = None
                        tell(client, {"ok": ended[1]})

    def become_worker(self, control: int, stdout: int, stderr: int) -> NoReturn:
        try:
            die_with(self.pid)
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self.listener, self.signals, self.wakeup, *self.workers):
                inherited.close()
            for theirs, ours in ((stdout, 1), (stderr, 2)):
                os.dup2(theirs, ours)
                os.close(theirs)
            sys.modules["cclkit_worker"].serve(socket.socket(fileno=control))
        except BaseException:
            traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    die_with(int(sys.argv[1]))
    Server(load(json.loads(os.environ.pop("_CCLKIT_TORCH_MODULES")))).serve()
