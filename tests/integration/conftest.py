import os
import socket
import subprocess
import time
import urllib.error
import urllib.request

import pytest
from integration.mock_s3 import MockS3


@pytest.fixture
def no_aws_account(monkeypatch, tmp_path):
    """Whatever a test leaves out, nothing looks for real credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))
    monkeypatch.setenv("BOTO_CONFIG", str(tmp_path / "boto-config"))


@pytest.fixture
def s3(no_aws_account):
    with MockS3() as s3:
        yield s3
        s3.shutdown()


@pytest.fixture(scope="session")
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
            except OSError as error:
                if isinstance(error, urllib.error.HTTPError):
                    error.close()
                time.sleep(0.1)
        raise TimeoutError((tmp_path / f"server-{len(started) - 1}.log").read_text())

    yield start
    for process in started:
        process.terminate()
        process.wait(60)
