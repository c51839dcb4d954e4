import subprocess
import sys

OUTLIVES_MAIN = """
import threading, time
from streamcm.threads import in_order

started = threading.Event()

def items():
    yield from range(5)
    started.set()
    time.sleep(0.3)
    yield from range(5, 10)

threading.Thread(target=lambda: print(*in_order(abs, items()), *in_order(abs, [-1, -2]))).start()
started.wait()
"""


def test_work_goes_on_in_order_after_the_main_thread_has_ended():
    done = subprocess.run([sys.executable, "-c", OUTLIVES_MAIN], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0 1 2 3 4 5 6 7 8 9 1 2\n", "")
