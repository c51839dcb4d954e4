"""`streamcm serve`: the live report, its data and /metrics. It never writes."""

import functools
import inspect
import ipaddress
import logging
import socket
import threading
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import urlsplit

lazy from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streamcm.alarms import check
from streamcm.errors import InputError
from streamcm.report import data
from streamcm.report.address import Address
from streamcm.report.data import TABLES
from streamcm.report.page import fill, page
from streamcm.store.store import Store
lazy from streamcm.prometheus import StoreCollector

logger = logging.getLogger("streamcm")


class Reply(NamedTuple):
    status: HTTPStatus
    text: str
    kind: str = "text/html; charset=utf-8"


def _refusal(status: HTTPStatus, title: str, cause: object, **more: Any) -> Reply:
    values = {"known": {}, "back": "/"} | more
    return Reply(status, fill("error.html", title=title, cause=cause, live=None, **values))


class Server(ThreadingHTTPServer):
    """Reads the store for each request.

    `options` are those of `render`, and `ids`. `by` is for /metrics.
    """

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
            if url.path == "/metrics":
                return self._metrics()
            with self._rendering:
                return self._report(url.path.removeprefix("/"), Address(url.query, self._options))
        except OSError as error:
            return _refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read", error)
        except Exception:
            logger.exception("%r could not be served", target)
            cause = "The cause is in the server's log."
            return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "Something went wrong", cause)

    def _report(self, path: str, address: Address) -> Reply:
        paths = ["data.json", *(f"{name}.csv" for name in TABLES)]
        if path and path not in paths:
            pages = {"Pages": ["/", "/metrics", *(f"/{each}" for each in paths)]}
            return _refusal(
                HTTPStatus.NOT_FOUND, "No such page", f"There is no /{path}.", known=pages
            )
        try:
            contents = address.contents(self._store)
            if path == "data.json":
                return Reply(HTTPStatus.OK, data.as_json(contents), "application/json")
            if path:
                text = data.as_csv(contents, path.removesuffix(".csv"))
                return Reply(HTTPStatus.OK, text, "text/csv; charset=utf-8")
            return Reply(HTTPStatus.OK, page(contents, address))
        except InputError as error:
            cause, known = str(error).replace("`", ""), self._known(address)
            return _refusal(
                HTTPStatus.BAD_REQUEST, "This cannot be shown", cause, known=known, back="./"
            )

    def _known(self, address: Address) -> dict[str, Sequence[Any]]:
        """The values that each parameter may have."""
        totals = self._store.totals()
        segments = {
            f"where.{by}": sorted(filter(None, totals.codebooks[key].values))
            for by, key in zip(totals.by, totals.settings.segments, strict=True)
            if by not in address.fixed
        }
        return {"model": totals.models, **segments} | {
            "last": ["1d", "7d", "28d"],
            "every": ["1h", "1d", "1w", "1mo"],
            "start, end, since, as_of": ["2026-03-02", "2026-03-02T09:00Z"],
            "tz": ["UTC", "Europe/Paris"],
        }

    def _metrics(self) -> Reply:
        try:
            collector = self._collector
        except ModuleNotFoundError as error:
            return Reply(HTTPStatus.NOT_IMPLEMENTED, f"{error}\n", "text/plain; charset=utf-8")
        return Reply(HTTPStatus.OK, generate_latest(collector).decode(), CONTENT_TYPE_LATEST)

    @functools.cached_property
    def _collector(self) -> StoreCollector:
        """One for the server's life, since it keeps its verdict from scrape to scrape."""
        taken = inspect.signature(check).parameters
        rules = {name: value for name, value in self._options.items() if name in taken}
        return StoreCollector(self._store, by=self._by, check=rules)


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
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)
        except ConnectionError:  # the visitor did not wait
            pass

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)
