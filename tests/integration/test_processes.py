"""However a process is run and ended, the store has every row that its Monitor accepted."""

import os
import random
import signal
import subprocess
import sys
import textwrap
import time
import urllib.request
from pathlib import Path

import pytest
from support import counts

pytestmark = pytest.mark.integration

START = """
import contextlib, ctypes, multiprocessing, os, queue, signal, sys, threading, time, warnings
import streamcm.monitor.monitor

warnings.filterwarnings("ignore", ".* is multi-threaded")  # importing pyarrow starts a thread
streamcm.monitor.monitor.START_SECONDS = 60  # a busy machine is no store that is down

def new_monitor():
    return streamcm.Monitor(os.environ["STORE"], threshold=0.5, flush_every="1h")
"""


@pytest.fixture
def job(store, tmp_path):
    """Starts a script, and ends it after the test."""
    started = []

    def job(code, *arguments):
        (script := tmp_path / f"job{len(started)}.py").write_text(START + textwrap.dedent(code))
        command, env = [sys.executable, script, *arguments], os.environ | {"STORE": store.url}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, env=env, text=True, **pipes))
        return started[-1]

    yield job
    for process in started:
        with process:
            process.kill()


def outcome(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out, err


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_pool_that_ends_its_workers_by_sigterm(job, store, method):
    code = """
        monitor = new_monitor()

        def score(i):
            monitor.update(i % 2, y_score=0.9)

        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                pool.map(score, range(10_000))
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                pool.map(score, range(100))
                pool.close()
                pool.join()
    """
    assert outcome(job(code, method)) == (0, "", "")
    assert counts(store) == [[0, 5050], [0, 5050]]


@pytest.mark.parametrize("rows_before", [0, 7])
def test_workers_that_are_forked_without_pythons_hooks(job, store, rows_before):
    """As uWSGI does it."""
    code = """
        monitor = new_monitor()
        for _ in range(int(sys.argv[1])):
            monitor.update(0, 0)
        time.sleep(0.5)  # libc cannot fork while another thread waits for the GIL
        for worker in range(3):
            if not ctypes.PyDLL(None).fork():
                for i in range(300):
                    monitor.update(1, 1)
                    monitor.log_prediction(f"{worker}-{i}", y_score=0.1)
                    if i % 100 == 50:
                        assert monitor.flush()
                # Python hashes waits into one table, where a thread of the parent must leave nothing.
                for waited in [queue.SimpleQueue() for _ in range(2000)]:
                    with contextlib.suppress(queue.Empty):
                        waited.get(timeout=1e-4)
                signal.raise_signal(signal.SIGTERM) if worker else sys.exit()
        print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(3)))
    """
    assert outcome(job(code, str(rows_before))) == (0, "[-15, -15, 0]\n", "")
    assert (counts(store), store.read().n) == ([[rows_before, 0], [0, 900]], rows_before + 1800)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_flushes_what_other_threads_go_on_adding_and_then_ends_the_process(
    job, store, tmp_path, number
):
    code = """
        monitor, accepted = new_monitor(), open(sys.argv[1], "ab", buffering=0)

        def serve():
            while True:
                monitor.update(1, 1)
                accepted.write(b".")

        monitor.update(0, 0)
        for _ in range(2):
            threading.Thread(target=serve).start()
        print(flush=True)
    """
    process = job(code, tmp_path / "accepted")
    process.stdout.readline()
    time.sleep(0.2)
    process.send_signal(number)
    assert outcome(process) == (-number, "", "")
    assert 0 <= store.read().matrix().tp - (tmp_path / "accepted").stat().st_size <= 2


def test_a_monitor_that_another_thread_made(job, store):
    code = """
        thread = threading.Thread(target=lambda: new_monitor().update(1, 1))
        thread.start()
        thread.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(30)
    """
    assert (outcome(job(code)), store.read().n) == ((-signal.SIGTERM, "", ""), 1)


def test_a_hosts_handler_stays_and_may_hand_back_to_the_default(job, store):
    code = """
        def handler(number, frame):
            print("the host's", flush=True)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        signal.signal(signal.SIGTERM, handler)
        new_monitor().update(1, 1)
        assert signal.getsignal(signal.SIGTERM) is handler
        assert signal.getsignal(signal.SIGHUP) is signal.SIG_DFL  # as a host would expect
        signal.raise_signal(signal.SIGTERM)
    """
    assert (outcome(job(code)), store.read().n) == ((-signal.SIGTERM, "the host's\n", ""), 1)


def test_a_host_that_comes_later_sees_the_default_and_may_put_it_back(job, store):
    code = """
        from signal import signal as set_handler

        new_monitor().update(1, 1)
        assert set_handler(signal.SIGTERM, print) is signal.SIG_DFL
        assert set_handler(signal.SIGTERM, signal.SIG_DFL) is print
        assert not any(map(sys.monitoring.get_tool, range(6)))  # debuggers and profilers need them
        signal.raise_signal(signal.SIGTERM)
    """
    assert (outcome(job(code)), store.read().n) == ((-signal.SIGTERM, "", ""), 1)


def test_a_child_that_is_ended_as_it_is_forked(job):
    """A pool would wait for ever for such a worker."""
    code = """
        monitor = new_monitor()
        for _ in range(10):
            if not (child := os.fork()):
                time.sleep(3)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            print(os.waitstatus_to_exitcode(os.wait()[1]), end=" ", flush=True)
    """
    assert outcome(job(code))[:2] == (0, "-15 " * 10)


def test_a_signal_that_the_host_ignores_stays_ignored(job):
    code = """
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # as nohup does
        new_monitor().update(1, 1)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGTERM)
    """
    assert outcome(job(code)) == (0, "", "")


def test_a_handler_that_was_set_in_c_stays(job):
    code = """
        libc = ctypes.PyDLL(None)
        libc.signal(signal.SIGTERM, libc._exit)  # so the exit code is the signal's number
        new_monitor().update(1, 1)
        signal.raise_signal(signal.SIGTERM)
    """
    assert outcome(job(code)) == (15, "", "")


def test_rows_that_come_from_exit_handlers(job, store):
    code = """
        import atexit

        atexit.register(lambda: monitor.log_prediction("last", y_score=0.9))
        monitor = new_monitor()
        atexit.register(monitor.update, 1, 1)
    """
    assert (outcome(job(code)), store.read().n) == ((0, "", ""), 2)


def test_close_in_the_handler_of_a_busy_process(job, store):
    """Each child is stopped at a random moment, and tells how many rows it was given."""
    code = """
        def stop(*_):
            monitor.close()
            print(accepted, flush=True)
            os._exit(0)

        signal.signal(signal.SIGALRM, stop)
        new_monitor().close()  # so that the children need import nothing
        for child, seconds in enumerate(sys.argv[1:]):
            if os.fork():
                os.wait()
                continue
            monitor, accepted = new_monitor(), 0
            signal.setitimer(signal.ITIMER_REAL, float(seconds))
            while True:
                monitor.log_prediction(child << 32 | accepted, y_score=0.9)
                accepted += 1
                if accepted % 20_000 == 0:
                    monitor.flush()
    """
    moments = random.Random(0)
    status, out, err = outcome(job(code, *(str(moments.uniform(0.001, 0.1)) for _ in range(10))))
    assert (status, err) == (0, "")
    assert 0 <= store.read().n - sum(map(int, out.split())) <= 10


def test_a_hung_store_delays_the_end_only_until_the_limit(job):
    code = """
        from streamcm.monitor import writer

        monitor, writer.PATIENCE = new_monitor(), 0.2
        os.fsync = lambda _: time.sleep(600)
        monitor.update(1, 1)
        signal.raise_signal(signal.SIGTERM)
    """
    status, _, err = outcome(job(code))
    assert (status, "1 row is not written" in err) == (-signal.SIGTERM, True)


APP = """
monitor = new_monitor()

async def asgi(scope, receive, send):
    if scope["path"] == "/score":
        monitor.update(1, y_score=0.9)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})

def wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/score":
        monitor.update(1, y_score=0.9)
    start_response("200 OK", [])
    return []
"""
UVICORN = "uvicorn app:asgi --lifespan off --host 127.0.0.1 --port {}"
GUNICORN = "gunicorn --bind 127.0.0.1:{} --workers 2"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (UVICORN, -signal.SIGTERM),
        (f"{UVICORN} --workers 2", 0),
        (f"{GUNICORN} app:wsgi --preload --threads 2", 0),
        (f"{GUNICORN} app:asgi --worker-class uvicorn_worker.UvicornWorker", 0),
    ],
)
def test_a_server_with_no_shutdown_hook(store, tmp_path, server, free_port, command, status):
    Path(tmp_path, "app.py").write_text(START + APP)
    port, env = free_port(), os.environ | {"STORE": store.url, "HOME": str(tmp_path)}
    url, command = f"http://127.0.0.1:{port}", [sys.executable, "-m", *command.format(port).split()]
    process = server(command, url, env=env, cwd=tmp_path)
    for _ in range(50):
        urllib.request.urlopen(f"{url}/score", timeout=30).close()
    process.terminate()
    assert (process.wait(60), store.read().n) == (status, 50)
