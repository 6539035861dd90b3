"""Running the command, and running the product or the stock libraries in a process of their own."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

from click.testing import CliRunner

from agentnet_wm.cli.main import main


def python(*arguments, status=0, cwd=None, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | variables,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def command_process(*arguments, **options):
    return python("-m", "agentnet_wm", *arguments, **options)


def command(*arguments, status=0):
    """In this process, which spares a second of imports. An exception that would be a traceback is raised."""
    done = CliRunner().invoke(main, list(map(str, arguments)), prog_name="agentnet-wm", catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@contextmanager
def serving(*arguments, notes="", port=0):
    command = [sys.executable, "-m", "agentnet_wm", "view", *map(str, arguments), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
            assert address, process.stderr.read()
            yield address[0]
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
    assert process.returncode == 0 and re.fullmatch(notes, errors), (process.returncode, errors)
