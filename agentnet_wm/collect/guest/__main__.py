"""The helper that runs inside a sandbox or a virtual machine, under the Python there. It imports nothing of ours.

A request on standard input, and its reply, are each a line of JSON and then `size` bytes.
"""

import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from .rewinding.keeper import Keeper
from .session import Session
from .shell import Shell


def main() -> None:
    is_terminal, is_sandbox = "terminal" in sys.argv, "sandbox" in sys.argv
    keeper = Keeper() if is_sandbox and not is_terminal else None
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    if is_sandbox:  # through its root, the collector sees how much it takes
        with socket.socket(fileno=os.dup(1)) as line:
            socket.send_fds(line, [b"."], [os.open("/", os.O_PATH)])
    for stream in (0, 1):  # so that no program that it starts can read or answer a request
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    session = Shell() if is_terminal else Session()
    for request in requests:
        name, arguments, size = json.loads(request)
        arguments |= {"data": requests.read(size)} if size else {}
        method: Callable[..., Any] = getattr(keeper if keeper and hasattr(keeper, name) else session, name)
        try:
            result = method(**arguments)
        except Exception as error:
            reply, data = {"error": str(error) or type(error).__name__}, b""
        else:
            reply, data = ({}, result) if isinstance(result, bytes) else ({"result": result}, b"")
        replies.write(json.dumps(reply | {"size": len(data)}).encode() + b"\n")
        replies.write(data)
        replies.flush()


main()
