"""Faults that are not a walk's own. They would spoil every later walk too, so they stop the run and use up no task.

Where a server's error could be of either kind, the server is sent a small request. The error is the walk's own only if
that one is answered. A policy's exception stops the run if it comes from a failed connection, or has a status such as
401, 429 or 500.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from agentnet_wm.core.errors import Error

_OF_THE_MACHINE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_NO_SERVICE = (401, 402, 403, 404, 407, 408, 429, 502, 503, 504, 529)
_NO_ANSWER = re.compile(r"Connect\w*Error|gaierror|(API|Connect|Read|Write)Timeout")  # as the usual clients name them


class Halt(BaseException):
    """Like Ctrl-C, it is no walk's failure, so nothing on the way may take it for one."""


@contextmanager
def halting() -> Iterator[None]:
    """Around a whole run, whose caller gets an ordinary error."""
    try:
        try:
            yield
        except OSError as error:
            if not isinstance(error, Error):
                halt_if_the_machine_failed(error)
            raise
    except Halt as halt:
        kept = "The finished walks are kept, and no task is used up. Once that is put right, run it again."
        raise Error(f"{halt} {kept}") from halt.__cause__


def halt_if_the_machine_failed(error: BaseException) -> None:
    for cause in _causes(error):
        if isinstance(cause, MemoryError) or (isinstance(cause, OSError) and cause.errno in _OF_THE_MACHINE):
            is_full = getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            advice = " Make room for the batch, and in the temporary folder." * is_full
            raise Halt(f"This machine cannot go on: {str(cause) or 'it has no memory left'}.{advice}") from error


def is_refusal_of_service(status: object) -> bool:
    """Whether an HTTP status is about the key, the quota, the address or the load, whatever was asked."""
    return status in _NO_SERVICE


def halt_if_a_server_failed(error: BaseException) -> None:
    """For a user's policy, which may call its server with any client."""
    for cause in _causes(error):
        places = (cause, getattr(cause, "response", None))
        statuses = [getattr(place, name, None) for place in places for name in ("status_code", "status")]
        names = (kind.__name__ for kind in type(cause).__mro__)
        is_down = any(
            isinstance(status, int) and (status >= 500 or is_refusal_of_service(status)) for status in statuses
        )
        if is_down or any(map(_NO_ANSWER.search, names)):
            raise Halt(f"A server that the policy calls failed: {type(cause).__name__}: {cause}.") from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
