import datetime as dt
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request

import pytest
from integration.mock_s3 import MockS3

from streamcm import Store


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


@pytest.fixture
def minio(tmp_path, server, free_port, no_aws_account):
    class Minio:
        key, secret = "dummy-user", "dummy-password"
        endpoint = f"http://127.0.0.1:{free_port()}"

        def start(self):
            off = dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
            env = (
                os.environ | off | {"MINIO_ROOT_USER": self.key, "MINIO_ROOT_PASSWORD": self.secret}
            )
            command = ["minio", "server", tmp_path / "data", "--address", self.endpoint[7:]]
            self.process = server(command, f"{self.endpoint}/minio/health/cluster", env=env)

        def store(self, url="s3://bucket/team/fraud.cm", secret=secret):
            return Store(
                url, endpoint=self.endpoint, region="us-east-1", access_key_id=self.key, secret_access_key=secret,
                client_options={"allow_http": True},
                retry_config={"max_retries": 1, "retry_timeout": dt.timedelta(seconds=2)},
            )  # fmt: skip

    (tmp_path / "data/bucket").mkdir(parents=True)
    minio = Minio()
    minio.start()
    return minio
