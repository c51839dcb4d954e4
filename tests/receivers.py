"""Local servers that keep what they are sent, and a store whose recall falls."""

import contextlib
import email
import email.policy
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from benchmarks.worlds import at
from streamcm import Timeline


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.on_message()
        if self.server.status == 200:
            self.server.messages.append(body)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class _Mail(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.messages.append(
                    email.message_from_bytes(text, policy=email.policy.SMTP)
                )
            self.wfile.write(b"250 ok\r\n")


@contextlib.contextmanager
def receiver(mail=False):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Mail if mail else _Hook) as server:
        server.messages, server.status, server.on_message = [], 200, lambda: None
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def days(first, stop, fallen=(), weak="FR"):
    """Recall and precision are 80% in four countries, but 20% in the `weak` one on the `fallen`
    days. That raises four alarms: for each metric, one in the country and one in the whole."""
    timeline, row = Timeline("1d", by="country", model="v7"), np.arange(300)
    for day in range(first, stop):
        for country in ("DE", "ES", "IT", weak):
            caught = 20 if country == weak and day in fallen else 80
            y_pred = (row < caught) | (row >= 200 + caught)
            timeline.update_many(row < 100, y_pred, time=at(day), segment={"country": country})
    return timeline
