"""The Hub client's calls, with a timeout and bounded retries, and its failures as messages that say what to do.

A rate limit is waited out up to 12 times in a row. A timeout, a 5xx or a lost connection gets up to 6 attempts, with
waits that double. Sending a commit again is safe, as it names its parent.
"""

import logging
import os
import re
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import tenacity
from huggingface_hub import errors
from huggingface_hub.utils import httpx, parse_ratelimit_headers  # httpx is the client's own HTTP library

from agentnet_wm.core.errors import Error
from agentnet_wm.core.work import pause
from agentnet_wm.stores.hub_hooks import PassingTrouble, is_passing, our_requests

_Result = TypeVar("_Result")

WRITER_ATTEMPTS, READER_ATTEMPTS = 6, 3
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 301  # the Hub's rate limits are counted over five minutes
_MOST_WINDOWS = 12  # other ranks share the limit, and may use up the next window too

_LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN"
_ADVICE = {
    401: f" The token is missing or no longer valid. {_LOG_IN}.",
    403: f" The token lacks access; publishing needs write access. {_LOG_IN}, with one that has it.",
}

log = logging.getLogger("agentnet_wm")  # with no logging set up, its warnings go to stderr
_announced_until = 0.0


class Unreachable(Error):
    """The Hub gave no usable answer: offline mode, no network, or trouble at its end."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = 0, url: str = "") -> None:
        """`retry_after` is how long the Hub asks to wait, or None if trying again is pointless."""
        super().__init__(message)
        self.status, self.retry_after, self.url = status, retry_after, url

    @property
    def may_still_act(self) -> bool:
        """Whether the request may be at work yet: no answer came, or only a gateway's."""
        return self.status in (None, 502, 504)


@contextmanager
def explained(location: str) -> Iterator[None]:
    """No cause is chained, as the client's messages can quote the request's headers."""
    try:
        with our_requests():
            yield
    except errors.OfflineModeIsEnabled:
        raise Unreachable(f"{location} cannot be reached, because HF_HUB_OFFLINE is set.", retry_after=None) from None
    except errors.LocalEntryNotFoundError:  # after the client's own retries
        raise Unreachable(f"{location} cannot be reached.", retry_after=None) from None
    except httpx.TransportError as error:
        raise Unreachable(
            f"{location} cannot be reached ({type(error).__name__}).", url=str(error.request.url)
        ) from None
    except errors.GatedRepoError:
        raise Error(f"{location} is gated. Ask for access on its page. {_LOG_IN}, as someone who has it.") from None
    except (errors.HfHubHTTPError, PassingTrouble) as error:
        raise _refusal(location, error.response, getattr(error, "server_message", None)) from None
    except (RuntimeError, OSError) as error:
        if isinstance(error.__cause__, httpx.HTTPError | PassingTrouble):  # how the client wraps a failed upload
            with explained(location):
                raise error.__cause__ from None
        if "xet" in traceback.extract_tb(error.__traceback__)[-1].name:  # it raises only built-in exceptions
            raise _from_xet(location, str(error)) from None
        raise


def retried(location: str, call: Callable[[], _Result], attempts: int, patient: bool = True) -> _Result:
    """A wait that the Hub asks for uses up no attempt. Unless `patient`, it is raised instead."""
    windows = 0

    def is_worth_it(error: BaseException) -> bool:
        asked = error.retry_after if isinstance(error, Unreachable) else None
        return asked is not None and asked <= (_LONGEST_WAIT if patient else 0)

    def wait(state: tenacity.RetryCallState) -> float:
        nonlocal windows
        windows += bool(asked := _error_in(state).retry_after)
        return asked or _FIRST_WAIT * 2.0 ** (state.attempt_number - windows - 1)

    def stop(state: tenacity.RetryCallState) -> bool:
        return state.attempt_number - windows >= attempts or windows > _MOST_WINDOWS

    retry = tenacity.retry_if_exception(is_worth_it)
    retrying = tenacity.Retrying(pause, stop, wait, retry, before_sleep=_announce, reraise=True)
    return retrying(explained(location)(call))


def _error_in(state: tenacity.RetryCallState) -> Unreachable:
    return cast(Unreachable, state.outcome and state.outcome.exception())


def _announce(state: tenacity.RetryCallState) -> None:
    """Once, however many threads meet the same limit."""
    global _announced_until
    if (seconds := (error := _error_in(state)).retry_after) and time.monotonic() >= _announced_until:
        _announced_until = time.monotonic() + seconds - 1
        log.warning("%s Waiting %d s, as it asks. Ctrl-C stops.", error, seconds)


def _refusal(location: str, response: httpx.Response, said: str | None) -> Error:
    status, asked = response.status_code, response.headers.get("Retry-After", "")
    said = said or response.headers.get("X-Error-Message") or response.reason_phrase
    answer = f"{location}: the Hub answered {status} ({_without_token(said)})."
    if not is_passing(status):
        return Error(answer + _ADVICE.get(status, ""))
    wait = int(asked) if asked.isdecimal() else 0
    if status == 429 and (limit := parse_ratelimit_headers(response.headers)) and not limit.remaining:
        wait = max(wait, limit.reset_in_seconds + 1)  # it is rounded down
    return Unreachable(answer, status, wait, str(response.request.url))


def _from_xet(location: str, said: str) -> Exception:
    if re.search(r"space left|quota exceeded|too large|read-only", said, re.IGNORECASE) and (
        local := re.search(r"os error (\d+)", said)
    ):
        return OSError(int(local[1]), os.strerror(int(local[1])))
    answer = f"{location}: the Xet transfer failed ({_without_token(said)[:300]})."
    if denied := re.search(r"\b(401|403) (Unauthorized|Forbidden)", said):
        return Error(answer + _ADVICE[int(denied[1])])
    if "429 Too Many Requests" in said:  # and it does not pass on how long to wait
        return Unreachable(answer, 429, retry_after=60)
    return Unreachable(f"{answer} If it keeps failing, set HF_HUB_DISABLE_XET=1.")


def _without_token(text: str) -> str:
    """Nor a signed address, whose query is as good as one."""
    return re.sub(r"(?<=hf_)[A-Za-z0-9_]+|(?<=\?)[^\s)]{40,}", "...", text)
