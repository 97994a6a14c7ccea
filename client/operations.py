"""Declares each API operation once, for both the sync and the async client."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, Concatenate, overload
from urllib.parse import quote

from pydantic import TypeAdapter

from ..domain.core.records import Record
from ..domain.errors import BadInput

MAX_SEGMENT_CHARACTERS = 512  # longer than any id, and far below the request line's limit


class SyncMode:
    """Marks a resource whose methods return their response."""


class AsyncMode:
    """Marks a resource whose methods must be awaited."""


@dataclass(frozen=True)
class ApiCall[Response]:
    """An HTTP call. `request` is the query of a GET, or the body of a POST."""

    method: str
    path: str
    response_type: type[Response]
    request: Record | None = None

    def parse_response(self, body: bytes) -> Response:
        return _get_type_adapter(self.response_type).validate_json(body)


@cache
def _get_type_adapter(response_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(response_type)


def quote_path_segment(name: str) -> str:
    """Percent-encode `name`, dots included, so that it is exactly one path segment."""
    if not 0 < len(name) <= MAX_SEGMENT_CHARACTERS:
        raise BadInput("id-invalid", f"The id is {'too long' if name else 'empty'}. Check it.")
    return quote(name, safe="", errors="replace").replace(".", "%2E")


class ApiResource[Mode: (SyncMode, AsyncMode)]:
    def __init__(self, send: Callable[[ApiCall[Any]], Any]) -> None:
        self.send = send


class operation[**Arguments, Response]:
    """Turns a resource method that builds an `ApiCall` into one that sends it."""

    def __init__(
        self, build_call: Callable[Concatenate[Any, Arguments], ApiCall[Response]]
    ) -> None:
        self._build_call = build_call

    @overload
    def __get__(
        self, resource: ApiResource[SyncMode], owner: type
    ) -> Callable[Arguments, Response]: ...

    @overload
    def __get__(
        self, resource: ApiResource[AsyncMode], owner: type
    ) -> Callable[Arguments, Awaitable[Response]]: ...

    def __get__(self, resource: ApiResource[Any], owner: type) -> Callable[Arguments, Any]:
        @wraps(self._build_call)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Any:
            return resource.send(self._build_call(resource, *args, **kwargs))

        return call
