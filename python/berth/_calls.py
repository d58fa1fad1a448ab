"""What both clients know about calls: where they go, with what credentials, and when they are repeated."""

import logging
import os
import random
import time
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

Reply = TypeVar("Reply", bound=Message)
File = str | os.PathLike[str]

# The server's own limit. gRPC's default of 4 MiB is too little for a few thousand decisions.
_LARGEST_MESSAGE = 128 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5
_LOG = logging.getLogger("berth")


class Error(Exception):
    """A call failed, and repeating it did not help or would not have been safe."""

    def __init__(self, code: grpc.StatusCode, message: str, *, is_transient: bool = False) -> None:
        super().__init__(f"{code.name}: {message}")
        self.code = code
        self.message = message
        #: The call may have taken effect. The same request with the same `request_id` may yet succeed.
        self.is_transient = is_transient


def error_of(failure: grpc.RpcError) -> Error:
    code, trailers = failure.code(), dict(tuple(failure.trailing_metadata() or ()))  # type: ignore[arg-type, var-annotated]
    asks_for_retry = b"google.rpc.RetryInfo" in trailers.get("grpc-status-details-bin", b"")
    is_transient = asks_for_retry or code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.ABORTED)
    return Error(code, failure.details() or "", is_transient=is_transient)


@dataclass(frozen=True)
class Connection:
    server: str | None
    token: str | None
    token_file: File | None
    tls_ca: File | None
    tls_cert: File | None
    tls_key: File | None

    def _url(self) -> str:
        return self.server or os.environ.get("BERTH_SERVER", "127.0.0.1:7420")

    def address(self) -> str:
        return self._url().removeprefix("https://").removeprefix("http://").rstrip("/")

    def tls(self) -> grpc.ChannelCredentials | None:
        files = (self.tls_ca or os.environ.get("BERTH_TLS_CA"), self.tls_key, self.tls_cert)
        if not (any(files) or self._url().startswith("https://")):
            return None
        return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))

    def options(self) -> list[tuple[str, int]]:
        return [
            ("grpc.max_receive_message_length", _LARGEST_MESSAGE),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.enable_http_proxy", 0),
        ]

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """A token's file is read for each call, so that the token can be rotated."""
        file = self.token_file or (None if self.token else os.environ.get("BERTH_TOKEN_FILE"))
        token = Path(file).read_text() if file else self.token or os.environ.get("BERTH_TOKEN", "")
        return (("authorization", f"Bearer {token.strip()}"),) if token else ()


@cache
def _method(request_type: str) -> MethodDescriptor:
    services = descriptor_pool.Default().FindFileContainingSymbol(request_type).services_by_name.values()
    for method in (method for service in services for method in service.methods):
        if method.input_type.full_name == request_type:
            return method
    raise TypeError(f"{request_type} is the request of no call")


class Call:
    """One call, over all its tries."""

    def __init__(self, request: Message, reply: type[Message], retry_for: float) -> None:
        method = _method(request.DESCRIPTOR.full_name)
        if method.output_type.full_name != reply.DESCRIPTOR.full_name:
            raise TypeError(f"{method.name} answers with {method.output_type.name}, not {reply.DESCRIPTOR.name}")
        self.path = f"/{method.containing_service.full_name}/{method.name}"
        self.request = type(request)()
        self.request.CopyFrom(request)
        is_idempotent = bool(method.GetOptions().idempotency_level)
        takes_id = not is_idempotent and "request_id" in request.DESCRIPTOR.fields_by_name
        if takes_id and not request.request_id:  # type: ignore[attr-defined]
            self.request.request_id = str(uuid.uuid4())  # type: ignore[attr-defined]
        self._retry_for = retry_for if is_idempotent or takes_id else 0.0
        self.succeed()

    def succeed(self) -> None:
        """The time for retries counts from the next failure."""
        self._pause = _FIRST_PAUSE
        self._gives_up: float | None = None

    def pause_after(self, error: Error) -> float:
        """Seconds to wait before the next try. Raises the error if there is to be none."""
        self._gives_up = self._gives_up or time.monotonic() + self._retry_for
        left = self._gives_up - time.monotonic()
        if not error.is_transient or left <= 0:
            raise error from None
        # Jitter keeps the clients of a failed replica from coming back all at once.
        pause, self._pause = self._pause * random.uniform(1, 2), min(2 * self._pause, _LONGEST_PAUSE)
        return min(pause, left)


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._at = None if seconds is None else time.monotonic() + seconds

    def left(self) -> float | None:
        return None if self._at is None else max(0.0, self._at - time.monotonic())


def watch_ended() -> Error:
    return Error(grpc.StatusCode.UNAVAILABLE, "the server ended the watch", is_transient=True)


def log_warnings(reply: Message) -> None:
    for warning in getattr(reply, "warnings", ()):
        _LOG.warning("%s", warning)
