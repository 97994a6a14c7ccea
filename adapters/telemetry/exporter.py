"""Exports traces and metrics only when the standard `OTEL_*` variables enable it."""

import logging
import os
from collections.abc import Generator
from contextlib import contextmanager

from .hooks import use_instrumentation

log = logging.getLogger(__name__)

_PROTOCOL = "http/protobuf"


@contextmanager
def export_telemetry() -> Generator[None]:
    """Export telemetry for the duration of the block, and flush queued data on exit."""
    traces, metrics = _is_export_enabled("TRACES"), _is_export_enabled("METRICS")
    if not (traces or metrics):
        yield
        return
    from .sdk import open_instrumentation

    with (
        open_instrumentation(traces=traces, metrics=metrics) as instrumentation,
        use_instrumentation(instrumentation),
    ):
        yield


def _is_export_enabled(signal: str) -> bool:
    exporters = {name.strip() for name in _read_setting(f"{signal}_EXPORTER").split(",")} - {""}
    has_endpoint = _read_setting(f"EXPORTER_OTLP_{signal}_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    is_disabled = _read_setting("SDK_DISABLED") == "true" or "none" in exporters
    if is_disabled or not (exporters or has_endpoint):
        return False
    protocol = _read_setting(f"EXPORTER_OTLP_{signal}_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if (exporters and "otlp" not in exporters) or protocol not in ("", _PROTOCOL):
        # These variables are often set for a whole machine, so they must not stop the server.
        log.warning(
            "No %s are exported. Placet needs OTEL_%s_EXPORTER=otlp and "
            "OTEL_EXPORTER_OTLP_PROTOCOL=%s, which collectors accept on port 4318.",
            signal.lower(),
            signal,
            _PROTOCOL,
        )
        return False
    return True


def _read_setting(*names: str) -> str:
    values = (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)
    return next(filter(None, values), "")
