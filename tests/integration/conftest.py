import socket
import subprocess
import time
import urllib.request

import pytest


@pytest.fixture
def free_port():
    def free_port():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return free_port


@pytest.fixture
def server(tmp_path):
    """Starts a program, waits until a local address answers, and ends it after the test."""
    started = []

    def start(command, ready, **options):
        with (tmp_path / f"server-{len(started)}.log").open("w") as log:
            started.append(subprocess.Popen(command, stdout=log, stderr=log, **options))
        for _ in range(600):
            try:
                urllib.request.urlopen(ready, timeout=5).close()
                return started[-1]
            except OSError:
                time.sleep(0.1)
        raise TimeoutError((tmp_path / f"server-{len(started) - 1}.log").read_text())

    yield start
    for process in started:
        process.terminate()
        process.wait(60)
