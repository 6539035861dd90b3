"""Calls to any OpenAI-compatible server, whichever of the usual parameters it supports.

A call that fails is tried five times. A server that refuses `temperature` or `response_format` by name is called
without it from then on, which changes `walker_version`. One that refuses `max_tokens` gets `max_completion_tokens` or
no cap, and one that refuses `n` is called once for each reply. A redirect to another host or port is followed without
the key.
"""

import base64
import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from agentnet_wm.collect.halts import Halt, is_refusal_of_service
from agentnet_wm.core.errors import Error

if TYPE_CHECKING:
    from openai import OpenAI

_Reply = TypeVar("_Reply")
Part = str | bytes
"""Text, or a PNG file."""

KEY, JUDGE_KEY, WRITER_KEY = "OPENAI_API_KEY", "AGENTNET_WM_JUDGE_KEY", "AGENTNET_WM_WRITER_KEY"
_WITH_THE_KEY = ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")  # the client makes headers of these
_PLAIN_HEADERS = {"accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent"}
_ASKS = 3  # for a reply that can be used
_RETRIES = 4  # of a failed call, which the client does with growing waits
_TIMEOUT = 600
MAX_TOKENS = 8192

_CAPS = ("max_tokens", "max_completion_tokens")
_CUT = ("length", "max_tokens", "model_length", "content_filter", "abort", "error")
_TOO_LONG = re.compile(r"context.(length|size|window)|maximum model length|too long", re.IGNORECASE)
_NAMED = {"response_format": "response_format|json.schema|grammar|structured output", "n": "n|n_cmpl"}


class ModelFault(Error):
    """No usable reply came, from a server that is in working order."""


class _Failed(Exception):
    """A call, of which it is not yet known whose fault that is."""


class BadReply(ValueError):
    pass


class BudgetSpent(Halt):
    pass


class Meter:
    """Counts calls in a file, a byte each, so that the count outlasts a kill."""

    def __init__(self, path: Path, most: int | None) -> None:
        self._path, self.most, self._lock = path, most, threading.Lock()

    @property
    def spent(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @property
    def is_spent(self) -> bool:
        return self.most is not None and self.spent >= self.most

    def spend(self) -> None:
        with self._lock, self._path.open("ab") as file:
            if self.most is not None and file.tell() >= self.most:
                raise BudgetSpent
            file.write(b".")


class Chat:
    def __init__(
        self, url: str, name: str | None, key_variable: str, meter: Meter | None = None, max_tokens: int = MAX_TOKENS
    ) -> None:
        self._url, self._name, self._key_variable, self._meter = url, name, key_variable, meter
        self._max_tokens = max_tokens
        self._variables = (KEY, *_WITH_THE_KEY) if key_variable == KEY else (key_variable,)
        self._given = _digest_of(self._variables)
        self.refused: frozenset[str] = frozenset()
        """The parameters that this server does not take."""

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self._url, self.name, self._key_variable, None, self._max_tokens
        return Chat, arguments, {"_given": self._given, "refused": self.refused}  # the key stays behind

    def check_key(self) -> None:
        """On a node of a cluster, where the same variable may hold a key for some other server."""
        if self._given not in (None, _digest_of(self._variables)):
            raise Error(
                "Keys are not sent to a cluster, and a node has another key than the collector, or none. "
                f"Start Ray on every node with the collector's values of {', '.join(self._variables)}."
            )

    @cached_property
    def name(self) -> str:
        """It asks the server, so that a wrong address or key is found before any walk starts."""
        client = self._client
        import openai

        try:
            names = [model.id for model in client.with_options(timeout=30, max_retries=1).models.list()]
        except openai.APIError as error:
            if not (self._name and isinstance(error, openai.APIStatusError) and error.status_code != 401):
                advice = "Check its address, such as http://localhost:8000/v1."
                raise Error(f"The model's server cannot be used: {self._said(error)}. {advice}") from None
            names = []
        except (AttributeError, TypeError, ValueError):
            raise Error("That address is no OpenAI-compatible server. It usually ends in /v1.") from None
        if not self._name and len(names) != 1:
            raise Error(f"Name the model. The server has {', '.join(names[:10]) or 'none listed'}.")
        return self._name or names[0]

    def ask(
        self,
        system: str,
        parts: Sequence[Part],
        read: Callable[[str], _Reply],
        schema: Mapping[str, object] | None,
        count: int = 1,
        temperature: float = 0,
    ) -> list[_Reply]:
        """From one to `count` replies. `read` raises `BadReply`, and the model is then told what was wrong."""
        messages: list[Any] = [
            {"role": "system", "content": system},
            {"role": "user", "content": list(map(_part, parts))},
        ]
        for _ in range(_ASKS):
            found, texts = [], self._texts(messages, schema, count, temperature)
            for text in texts:
                try:
                    if text is None:
                        raise BadReply(f"it was cut off before its end (--max-tokens is {self._max_tokens:,})")
                    found.append(read(text))
                except BadReply as fault:
                    complaint = str(fault)
            if found:
                return found
            messages += (
                {"role": "assistant", "content": texts[-1] or "..."},
                {"role": "user", "content": f"That cannot be used: {complaint}."},
            )
        raise ModelFault(f"{_ASKS} replies could not be used: {complaint}")

    def reply(self, turns: Sequence[tuple[str, str | Sequence[Part]]]) -> str:
        """To just these roles and messages, at temperature 0."""
        messages = [
            {"role": r, "content": said if isinstance(said, str) else list(map(_part, said))} for r, said in turns
        ]
        if (text := self._texts(messages, None, 1, 0)[0]) is None:
            raise ModelFault(f"it was cut off before its end (--max-tokens is {self._max_tokens:,})")
        return text

    @property
    def notes(self) -> list[str]:
        """On what it goes without, where that changes the replies."""
        lacking = sorted(self.refused & {"temperature", "response_format"})
        return [f"The server of {self.name} refuses {name}, so it is asked without." for name in lacking]

    def sent(self, temperature: float, has_schema: bool) -> dict[str, object]:
        """What such a call is really made with."""
        wanted = {"temperature": temperature} | ({"response_format": "json_schema"} if has_schema else {})
        return self._accepted(wanted, self.refused)

    def _accepted(self, wanted: Mapping[str, object], refused: frozenset[str]) -> dict[str, Any]:
        cap = [(name, self._max_tokens) for name in _CAPS if name not in refused][:1]
        return {name: value for name, value in (*wanted.items(), *cap) if name not in refused}

    def _texts(
        self, messages: list[Any], schema: Mapping[str, object] | None, count: int, temperature: float
    ) -> list[str | None]:
        """None for a reply that was cut off."""
        texts: list[str | None] = []
        while (lacking := count - len(texts)) > 0:  # a server may also ignore `n`
            wanted: dict[str, Any] = {"temperature": temperature} | ({"n": lacking} if lacking > 1 else {})
            if schema:
                wanted["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
            choices = self._choices(messages, wanted)
            texts += (None if choice.finish_reason in _CUT else _text_of(choice.message) for choice in choices)
        return texts[:count]

    def _choices(self, messages: list[Any], wanted: dict[str, Any]) -> list[Any]:
        """A failure is this request's own only if the server answers a small one that is otherwise the same."""
        try:
            return self._call(messages, wanted)
        except _Failed as failure:
            try:
                self._call(_small(messages), wanted)
            except _Failed:
                raise Halt(f"The server of {self.name} fails whatever it is asked: {failure}.") from None
        try:
            return self._call(messages, wanted)  # it may have come back just now
        except _Failed as failure:
            raise ModelFault(str(failure)) from None

    def _call(self, messages: list[Any], wanted: dict[str, Any]) -> list[Any]:
        """It goes without a parameter that the server refuses by name, and remembers that if it was the cure."""
        import openai

        dropped, is_capped = frozenset[str](), True
        while True:
            sent = self._accepted(wanted, self.refused | dropped | frozenset(() if is_capped else _CAPS))
            if self._meter:
                self._meter.spend()
            try:
                reply = self._client.chat.completions.create(model=self.name, messages=messages, **sent)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                is_too_long = _TOO_LONG.search(str(error))
                if is_too_long and sent.keys() & _CAPS:  # vLLM wants room for the whole cap, and uses what is left
                    is_capped = False
                elif not is_too_long and (name := _named_in(error, sent)):
                    dropped |= {name}
                else:
                    raise _Failed(self._said(error)) from None
            except (openai.APIError, ValueError) as error:
                is_gone = isinstance(error, openai.APIConnectionError)
                if is_gone or is_refusal_of_service(getattr(error, "status_code", None)):
                    raise Halt(f"The server of {self.name} cannot be used: {self._said(error)}.") from None
                raise _Failed(self._said(error)) from None
            else:
                if not getattr(reply, "choices", None):
                    raise _Failed("the server's reply holds no message")
                self.refused |= dropped
                return list(reply.choices)

    @cached_property
    def _client(self) -> "OpenAI":
        try:
            from openai import DefaultHttpxClient, OpenAI
        except ModuleNotFoundError:
            raise Error("A model needs the extra: pip install 'agentnet-wm[collect]'.") from None
        return OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            timeout=_TIMEOUT,
            max_retries=_RETRIES,
            http_client=DefaultHttpxClient(event_hooks={"request": [self._keep_secrets]}),
        )

    def _keep_secrets(self, request: Any) -> None:
        """The client adds the environment's headers whatever the server, and takes most along on a redirect."""
        own, url = self._client.base_url, request.url
        is_own = url.netloc == own.netloc and url.scheme in (own.scheme, "https")
        if is_own and self._given and self._key_variable == KEY:
            return
        has_password = is_own and own.userinfo  # in its address, which then stands in the key's place
        for name in set(request.headers) - _PLAIN_HEADERS - ({"authorization"} if has_password else set()):
            del request.headers[name]
        if is_own:
            request.headers.setdefault("authorization", f"Bearer {self._client.api_key}")

    @property
    def _key(self) -> str:
        return _value_of(self._key_variable) if self._given else ""

    def _said(self, error: Exception) -> str:
        """It goes into the ledger, and a server may quote the key."""
        said = str(error).replace(self._key, "(hidden)") if self._key else str(error)
        advice = f". This server's key is read from {self._key_variable}" * (getattr(error, "status_code", 0) == 401)
        return " ".join(said.split())[:300].removesuffix(".") + advice


def _named_in(error: Any, sent: Mapping[str, object]) -> str | None:
    """The parameter that a refusal names first. Or else `n`, as several calls give the same replies."""
    said = f"{error.param} {error.body.get('message', error.body) if isinstance(error.body, dict) else error.body}"
    found = {name: re.search(rf"(?<![\w\\])({_NAMED.get(name, name)})\b", said, re.IGNORECASE) for name in sent}
    places = {name: match.start() for name, match in found.items() if match}
    return min(places, key=places.__getitem__, default="n" if "n" in sent else None)


def _small(messages: list[Any]) -> list[Any]:
    system = [each for each in messages if each["role"] == "system"]
    images = [part for part in messages[len(system)]["content"] if "image_url" in part]
    return [*system, {"role": "user", "content": [*images[:2], _part("Give any short reply.")]}]


def _value_of(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _digest_of(variables: Sequence[str]) -> str | None:
    """None if none of them is set."""
    values = list(map(_value_of, variables))
    return hashlib.sha256(json.dumps(values).encode()).hexdigest() if any(values) else None


def after_thinking(text: str) -> str:
    """What a model only considers is never its answer, also where it stopped in the midst of that."""
    answer = text.rpartition("</think>")[2]
    return "" if answer.lstrip().startswith("<think>") else answer


def object_in(text: str) -> dict[str, Any]:
    """The JSON object in a reply, with or without thinking and a code fence around it."""
    text = after_thinking(text)
    try:
        value, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        raise BadReply("it holds no JSON object") from None
    return dict(value)


def _part(part: Part) -> dict[str, object]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(part).decode()}"}}


def _text_of(message: Any) -> str:
    """A server may have taken the tool call out of the text."""
    calls = (call.function.arguments for call in message.tool_calls or ())
    return "\n".join([message.content or "", *(f"<tool_call>{each}</tool_call>" for each in calls)])
