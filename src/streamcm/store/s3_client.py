"""The requests made to S3 through obstore: their credentials, time limits and errors."""

import contextlib
import datetime as dt
import errno
import os
import re
import time
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store
lazy from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]
lazy from botocore.session import Session  # type: ignore[import-untyped]
lazy from obstore.auth.boto3 import Boto3CredentialProvider

from streamcm.errors import StoreError

_WHOLE = 4 << 20  # an object up to this size is fetched at once, and so outlives its deletion
_GAP = 16 << 10  # ranges that are closer share a request
_SECONDS = 30  # for a request, and as much again for each `_WHOLE` that it carries: 1 Mbit/s
_RETRIES = {"max_retries": 6, "retry_timeout": dt.timedelta(seconds=_SECONDS)}
_CONFLICT_PAUSES = (0, 0.05, 0.2, 0.5, 1, 2)
_WRITER = "streamcm-write"  # an object's metadata: which call of `create` put it there
# boto3 renews credentials that have ten minutes left, so obstore must not keep them longer.
_CREDENTIALS_KEPT = dt.timedelta(minutes=9)
# Once it is given one client option, obstore no longer reads these from AWS_ALLOW_HTTP and so on.
_CLIENT_VARIABLES = (
    "allow_http", "allow_invalid_certificates", "connect_timeout", "default_content_type",
    "http1_only", "http2_only", "pool_idle_timeout", "pool_max_idle_per_host", "proxy_ca_certificate",
    "proxy_excludes", "proxy_url", "read_timeout", "timeout", "user_agent",
)  # fmt: skip


class Client:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._given = url, options
        self._options: dict[str, Any] | None = None
        self._by_timeout: dict[int, S3Store] = {}

    def call(self, action: str, path: str, *arguments: Any) -> Any:
        """One of the methods below, with obstore's errors as OSErrors."""
        name = f"{self._url}/{path}"
        try:
            return getattr(self, f"_{action}")(path, *arguments)
        except FileNotFoundError as error:
            what = "bucket" if "NoSuchBucket" in str(error) else "object"
            raise FileNotFoundError(errno.ENOENT, f"No such {what}", name) from None
        except BaseError as error:
            raise StoreError(f"{name}: {_cause(str(error))}") from None

    def _objects(self, size: int = 0) -> S3Store:
        """obstore's time limit covers a whole request, so a large one needs a longer limit."""
        seconds = _SECONDS << (size // _WHOLE).bit_length()
        if seconds not in self._by_timeout:
            options = self._options = self._options or _with_profile(self._url, self._given)
            variables = {name: os.environ.get(f"AWS_{name.upper()}") for name in _CLIENT_VARIABLES}
            client = {
                "timeout": f"{seconds}s",
                **{name: value for name, value in variables.items() if value},
                **(options.get("client_options") or {}),
            }
            options = {"retry_config": _RETRIES} | options | {"client_options": client}
            self._by_timeout[seconds] = S3Store.from_url(self._url, **options)
        return self._by_timeout[seconds]

    def _list(self, folder: str) -> list[str]:
        listing = self._objects().list_with_delimiter(folder or None)
        return [*(item["path"] for item in listing["objects"]), *listing["common_prefixes"]]

    def _open(self, path: str) -> tuple[int, bytes | None]:
        result = self._objects().get(path)
        size = result.meta["size"]
        return size, bytes(result.bytes()) if size <= _WHOLE else None

    def _ranges(self, path: str, starts: list[int], stops: list[int]) -> Any:
        objects = self._objects(sum(stops) - sum(starts))
        return list(map(bytes, objects.get_ranges(path, starts=starts, ends=stops, coalesce=_GAP)))

    def _create(self, path: str, data: bytes) -> None:
        """obstore says "exists" in three cases, and only the object itself tells them apart.

        Another writer took the name; or obstore repeated a put whose first try had arrived; or S3
        answered 409, which means that nothing is stored and the put should be tried again.
        """
        objects, token = self._objects(len(data)), os.urandom(12).hex()
        for pause in _CONFLICT_PAUSES:
            time.sleep(pause)
            with contextlib.suppress(AlreadyExistsError):
                mark = {_WRITER: token}
                objects.put(path, data, attributes=mark, mode="create", use_multipart=False)
                return
            with contextlib.suppress(FileNotFoundError):
                stored = objects.get(path)
                writer = stored.attributes.get(_WRITER)  # some services keep no metadata
                if writer == token or (writer is None and stored.bytes() == data):
                    return
                raise FileExistsError(errno.EEXIST, "Object exists", f"{self._url}/{path}")
        raise StoreError(f"{self._url}/{path}: S3 keeps answering 409 Conflict; try again later")

    def _delete(self, *paths: str) -> None:
        self._objects().delete(list(paths))  # a request for each thousand


def _with_profile(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with what the AWS command line would use where they say nothing."""
    names = [*options, *(options.get("config") or ())]
    given = {name.lower().removeprefix("aws_") for name in names}
    if given & {"access_key_id", "credential_provider", "skip_signature"}:
        return options
    given |= {name[4:].lower() for name in os.environ if name.startswith("AWS_")}
    if "skip_signature" in given:
        return options
    try:
        session = Session()
        if session.get_credentials() is None:
            raise StoreError(
                f"{url}: there are no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or run `aws configure`"
            )
        profile = session.get_scoped_config()
    except BotoCoreError as error:
        raise StoreError(f"{url}: {error}") from None
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    defaults = {
        "region": profile.get("region"),
        "endpoint": services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url"),
        "credential_provider": Boto3CredentialProvider(session, ttl=_CREDENTIALS_KEPT),
    }
    return options | {
        name: value
        for name, value in defaults.items()
        if value and not any(name in other for other in given)  # as in default_region, endpoint_url
    }


def _cause(message: str) -> str:
    """obstore's message on one line, with S3's own code or the innermost error of its trace."""
    summary, _, trace = message.partition("\n\nDebug source:")
    if codes := re.findall(r"<(?:Code|Message)>(.*?)</", summary, re.DOTALL):
        status = re.search(r"status code: (\d+[\w ]*)", summary)
        summary = ": ".join([*(status.groups() if status else ()), *codes])
    elif "BadScheme" in trace:
        summary = 'an http:// endpoint needs AWS_ALLOW_HTTP=true or the client option "allow_http"'
    elif inner := re.findall(r'(?:message: "|error: "|source: (?=TimedOut))([^"\n,]+)', trace):
        summary = f"{summary}: {inner[-1]}"
    return " ".join(summary.split())
