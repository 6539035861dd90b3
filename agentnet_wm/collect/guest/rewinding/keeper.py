"""The one process that is never rewound. It holds the saved moment, and the helper is its child."""

import ctypes
import errno
import os
import resource
import signal
import socket
import struct
import time
from collections.abc import Callable
from typing import NoReturn

from .threads import AtWork, libc

_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER. Many systems let a process trace only its descendants.
_FILTER_CALLS, _BY_RULES = 22, 2  # PR_SET_SECCOMP
_TRIES, _PAUSE = 8, 0.02
_IS_POSSIBLE = os.uname().machine == "x86_64"


class Keeper:
    def __init__(self) -> None:
        """It returns in a child. No thread may have been started."""
        self._line, far_end = socket.socketpair()
        if os.fork():
            self._line.close()
            _serve(far_end)
        far_end.close()
        if _IS_POSSIBLE:
            _forbid_io_uring()

    def save(self, most_bytes: int) -> str:
        """Returns why not, or nothing. This process is saved too, so it returns again for each `rewind` that works."""
        return self._ask(most_bytes)

    def rewind(self) -> str:
        """Returns why not. The programs are then of no further use."""
        return self._ask(0)

    def _ask(self, number: int) -> str:
        self._line.send(b"%d" % number)
        return self._line.recv(1000)[1:].decode(errors="replace")


def _forbid_io_uring() -> None:
    """Its queues cannot be put back. Programs do without it, as most containers forbid it too."""
    load_call, if_equal, give, io_uring_setup, refusal, allowance = 0x20, 0x15, 0x06, 425, 0x50000, 0x7FFF0000
    steps = [(load_call, 0, 0, 0), (if_equal, 0, 1, io_uring_setup), (give, 0, 0, refusal | errno.ENOSYS)]
    rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in (*steps, (give, 0, 0, allowance))))
    libc.prctl(_FILTER_CALLS, _BY_RULES, struct.pack("HP", len(steps) + 1, ctypes.addressof(rules)), 0, 0)


def _serve(line: socket.socket) -> NoReturn:
    os.closerange(0, line.fileno())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    from .moment import Moment  # only now, as the helper has no use for it

    libc.prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    moment = None
    while request := line.recv(20):
        moment = moment or Moment(int(request) or 1)
        line.send(f".{_why_not(moment.save if int(request) else moment.restore)}".encode()[:1000])
    os._exit(0)


def _why_not(work: Callable[[], None]) -> str:
    if not _IS_POSSIBLE:
        return "this is no x86-64 machine"
    for _ in range(_TRIES):
        try:
            work()
            return ""
        except AtWork:
            time.sleep(_PAUSE)
        except Exception as error:
            return ascii(error)
    return "the programs do not come to rest"
