"""The server's log: one JSON object per line, with no content and no secrets.

Libraries and exceptions may quote their input, so their text is untrusted. A library's message is
logged only if it is a string literal in its source. For an exception other than a `PlacetError`,
only the type and the stack are logged.
"""

import inspect
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

import orjson
from temporalio import activity, runtime, workflow

from ...domain.errors import PlacetError
from .hooks import get_instrumentation

log = logging.getLogger(__name__)

MAX_CAUSES = 8
REDACTED = "(withheld)"

_TEMPORAL_FIELDS = ("workflow_id", "workflow_type", "activity_type", "attempt")


def start_logging() -> None:
    """Install JSON logging, and route Python's and Temporal's own stderr output through it."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("placet").setLevel(logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _log_uncaught(error)
    threading.excepthook = lambda hook_arguments: _log_uncaught(hook_arguments.exc_value)
    sys.unraisablehook = lambda hook_arguments: _log_uncaught(hook_arguments.exc_value)

    activity.logger.activity_info_on_message = workflow.logger.workflow_info_on_message = False
    # Temporal's native core sees only encrypted payloads and failures, so its messages are safe.
    forwarding = runtime.LogForwardingConfig(
        logging.getLogger("placet.temporal"), append_log_fields_to_message=False
    )
    core_logging = runtime.LoggingConfig(runtime.TelemetryFilter("WARN", "ERROR"), forwarding)
    runtime.Runtime.set_default(
        runtime.Runtime(telemetry=runtime.TelemetryConfig(logging=core_logging))
    )


def _log_uncaught(error: BaseException | None) -> None:
    log.error("uncaught exception", exc_info=error)


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        is_placet_logger = record.name.partition(".")[0] == "placet"
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _format_placet_message(record)
            if is_placet_logger
            else _get_literal_message(record),
        }
        if not is_placet_logger:
            line["source"] = f"{record.pathname}:{record.lineno}"
        for name in ("temporal_workflow", "temporal_activity"):
            temporal_info = getattr(record, name, {})
            line |= {
                field: temporal_info[field] for field in _TEMPORAL_FIELDS if field in temporal_info
            }
        if record.exc_info and record.exc_info[1]:
            line["errors"] = _describe_exception_chain(record.exc_info[1])
        if instrumentation := get_instrumentation():
            line |= instrumentation.get_trace_ids()
        return orjson.dumps(line).decode()


def _format_placet_message(record: logging.LogRecord) -> str:
    def sanitize(value: object) -> object:
        is_safe = isinstance(value, str | int | float | PurePath | datetime | PlacetError | None)
        return value if is_safe else f"<{type(value).__name__}>"

    text = str(sanitize(record.msg))
    if record.args:
        arguments = record.args if isinstance(record.args, tuple) else (record.args,)
        text %= tuple(map(sanitize, arguments))
    return text.encode(errors="replace").decode()


def _get_literal_message(record: logging.LogRecord) -> str:
    for frame, line_number in traceback.walk_stack(inspect.currentframe()):
        if (frame.f_code.co_filename, line_number) == (record.pathname, record.lineno):
            is_literal = isinstance(record.msg, str) and record.msg in frame.f_code.co_consts
            return str(record.msg) if is_literal else REDACTED
    return REDACTED


def _describe_exception_chain(raised: BaseException) -> list[dict[str, Any]]:
    """Describe `raised`, followed by each of its causes."""
    chain: list[dict[str, Any]] = []
    error: BaseException | None = raised
    while error is not None and len(chain) < MAX_CAUSES:
        stack = [
            f"{frame.f_code.co_filename}:{line_number} {frame.f_code.co_name}"
            for frame, line_number in traceback.walk_tb(error.__traceback__)
        ]
        chain.append({"type": type(error).__qualname__, "stack": stack})
        if isinstance(error, PlacetError):
            chain[-1] |= {"code": error.code, "message": error.message}
        elif isinstance(error, OSError) and error.errno:
            chain[-1]["errno"] = error.errno
        error = error.__cause__ or error.__context__
    return chain
