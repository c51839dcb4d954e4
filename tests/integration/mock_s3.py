"""A small S3 on 127.0.0.1 that logs its requests, and fails in ways that MinIO cannot be made to."""

import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

STATUSES = {
    "SignatureDoesNotMatch": 403,
    "NoSuchBucket": 404,
    "NoSuchKey": 404,
    "ConditionalRequestConflict": 409,
    "PreconditionFailed": 412,
    "InternalError": 500,
}
MODIFIED = "2026-01-01T00:00:00Z"


class MockS3(ThreadingHTTPServer):
    """`before` and `after` get a request's method and key, and may return an error code."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.requests, self.signatures, self.bytes_sent = {}, [], set(), 0
        self.before = self.after = lambda method, key: None
        self.keeps_metadata, self.upload_rate = True, None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def options(self, **more):
        keys = {"access_key_id": "dummy", "secret_access_key": "dummy"}
        return {
            "endpoint": self.endpoint,
            "region": "us-east-1",
            "client_options": {"allow_http": True},
            **({} if "credential_provider" in more else keys),
            **more,
        }

    def handle_error(self, *_):
        """A client may hang up."""


def once(method, code, part=""):
    """A hook that fails the first such request."""
    codes = [code]
    return lambda asked, key: codes.pop() if codes and asked == method and part in key else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def serve(self):
        s3, url = self.server, urlsplit(self.path)
        query, key = dict(parse_qsl(url.query)), unquote(url.path)[1:].partition("/")[2]
        method = "LIST" if "list-type" in query else self.command
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(len(body) / s3.upload_rate if s3.upload_rate else 0)
        s3.requests.append((method, key))
        s3.signatures.update(re.findall(r"=(.+?)/\d+/(.+?)/", self.headers["Authorization"]))
        reply = s3.before(method, key) or getattr(self, method.lower())(key, query, body)
        reply = s3.after(method, key) or reply
        if isinstance(reply, str):
            error = f'<?xml version="1.0"?>\n<Error><Code>{reply}</Code></Error>'
            reply = STATUSES[reply], error.encode(), {}
        status, content, headers = reply
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content), "ETag": '"x"'}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def put(self, key, query, body):
        kept = {name: value for name, value in self.headers.items() if "x-amz-meta-" in name}
        new = body, kept if self.server.keeps_metadata else {}
        is_stored = self.server.objects.setdefault(key, new) is new
        return (200, b"", {}) if is_stored else "PreconditionFailed"

    def get(self, key, query, body):
        if key not in self.server.objects:
            return "NoSuchKey"
        data, headers = self.server.objects[key]
        headers = headers | {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if "Range" not in self.headers:
            return 200, data, headers
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.server.bytes_sent += len(part := data[first : last + 1])
        span = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
        return 206, part, headers | {"Content-Range": span}

    def list(self, key, query, body):
        prefix = query.get("prefix", "")
        items = "".join(
            f"<Contents><Key>{name}</Key><Size>1</Size><LastModified>{MODIFIED}</LastModified></Contents>"
            for name in sorted(self.server.objects)
            if name.startswith(prefix) and "/" not in name.removeprefix(prefix)
        )
        return 200, f"<ListBucketResult>{items}</ListBucketResult>".encode(), {}

    def delete(self, key, query, body):
        self.server.objects.pop(key, None)
        return 204, b"", {}

    def post(self, key, query, body):
        """A deletion of several."""
        keys = re.findall(r"<Key>(.*?)</Key>", body.decode())
        for name in keys:
            self.server.objects.pop(name, None)
        items = "".join(f"<Deleted><Key>{name}</Key></Deleted>" for name in keys)
        return 200, f"<DeleteResult>{items}</DeleteResult>".encode(), {}
