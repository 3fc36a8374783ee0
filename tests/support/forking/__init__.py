"""Spares the tests' processes their imports; fork_server.py tells how."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.forking.fork_client import SERVER_VARIABLE, start_up_variables


@contextmanager
def fork_server():
    """While it runs, the processes that inherit our environment are forked from it."""
    here = Path(__file__).parent
    path = os.pathsep.join(filter(None, [str(here), os.environ.get("PYTHONPATH")]))
    os.environ["PYTHONPATH"] = path
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        # Listening already, so that a client simply waits until the imports are done.
        listener.bind(address := f"{folder}/socket")
        listener.listen(128)
        command = [sys.executable, "-P", here / "fork_server.py", str(listener.fileno())]
        with subprocess.Popen(
            command,
            env=os.environ | {"DS_ACCELERATOR": "cpu"},
            stdin=subprocess.PIPE,
            # Python remembers that a stream can seek, and a forked process's may be a pipe.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        ):
            listener.close()
            server = {"socket": address, "python": sys.executable}
            server["variables"] = start_up_variables(os.environ)
            os.environ[SERVER_VARIABLE] = json.dumps(server)
            yield
