"""`streamcm serve`: the live report and /metrics. It never writes."""

import ipaddress
import logging
import socket
import threading
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from streamcm.errors import InputError
from streamcm.report.page import fill, render
from streamcm.store.store import Store

logger = logging.getLogger("streamcm")

_PERIOD = ("start", "end", "last")
_QUERY = (*_PERIOD, "as_of", "model", "every", "tz")
_REFRESH = 300  # seconds


class Reply(NamedTuple):
    status: HTTPStatus
    text: str
    kind: str = "text/html; charset=utf-8"


def _refusal(status: HTTPStatus, title: str, cause: object) -> Reply:
    return Reply(status, fill("error.html", title=title, cause=cause))


class Server(ThreadingHTTPServer):
    """Reads the store for each request. `options` are those of `render`; `by` is for /metrics."""

    def __init__(
        self, store: Store, host: str, port: int, by: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        self._store, self._by, self._options = store, by, options
        self._rendering = threading.Lock()  # many visitors must not mean many stores in memory
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}/"
        self.is_local = _is_loopback(str(self.server_address[0]))

    def reply(self, target: str, host: str) -> Reply:
        try:
            url, name = urlsplit(target), urlsplit(f"//{host}").hostname
        except ValueError as error:
            return _refusal(HTTPStatus.BAD_REQUEST, "That is not an address", error)
        # A web page could otherwise read the report, by pointing its own name at this machine.
        if self.is_local and name and not _is_loopback(name):
            return _refusal(HTTPStatus.FORBIDDEN, "This server is local", f"Open {self.url}")
        try:
            if url.path == "/":
                return self._report(dict(parse_qsl(url.query)))
            if url.path == "/metrics":
                return self._metrics()
            return _refusal(HTTPStatus.NOT_FOUND, "No such page", "There are / and /metrics.")
        except InputError as error:
            return _refusal(HTTPStatus.BAD_REQUEST, "This cannot be shown", error)
        except OSError as error:
            return _refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read", error)
        except Exception:
            logger.exception("%r could not be served", target)
            cause = "The cause is in the server's log."
            return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "Something went wrong", cause)

    def _report(self, query: dict[str, Any]) -> Reply:
        if unknown := query.keys() - _QUERY:
            raise InputError(f"{min(unknown)!r} is not an option: there are {', '.join(_QUERY)}")
        options = dict(self._options)
        if query.keys() & _PERIOD:
            options |= dict.fromkeys(_PERIOD)
        with self._rendering:
            return Reply(HTTPStatus.OK, render(self._store.read(), **options | query))

    def _metrics(self) -> Reply:
        try:
            from streamcm.prometheus import StoreCollector
        except ModuleNotFoundError as error:
            return Reply(HTTPStatus.NOT_IMPLEMENTED, f"{error}\n", "text/plain; charset=utf-8")
        from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

        registry = CollectorRegistry()
        registry.register(StoreCollector(self._store, by=self._by))
        return Reply(HTTPStatus.OK, generate_latest(registry).decode(), CONTENT_TYPE_LATEST)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", socket.gethostname().lower())


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        reply = self.server.reply(self.path, self.headers.get("Host", ""))
        body = reply.text.encode()
        try:
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Refresh", str(_REFRESH))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)
        except ConnectionError:  # the visitor did not wait
            pass

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)
