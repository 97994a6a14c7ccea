"""Sets up the OpenTelemetry SDK, which reads its own `OTEL_*` variables."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import NoOpTracerProvider, Status

from .job_instrumentation import Instrumentation


@contextmanager
def open_instrumentation(*, traces: bool, metrics: bool) -> Generator[Instrumentation]:
    """Yield instrumentation on non-global providers, so no library can add spans with content."""
    service_attributes = {"service.name": "placet", "service.version": version("placet")}
    resource = Resource.create(service_attributes).merge(OTELResourceDetector().detect())
    tracer_provider, meter_provider = NoOpTracerProvider(), NoOpMeterProvider()
    with ExitStack() as exit_stack:
        if traces:
            tracer_provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            tracer_provider.add_span_processor(BatchSpanProcessor(_RedactingSpanExporter()))
            exit_stack.callback(tracer_provider.shutdown)
        if metrics:
            reader = PeriodicExportingMetricReader(OTLPMetricExporter())
            meter_provider = MeterProvider([reader], resource, shutdown_on_exit=False)
            exit_stack.callback(meter_provider.shutdown)
        yield Instrumentation(
            tracer_provider.get_tracer("placet"), meter_provider.get_meter("placet")
        )


class _RedactingSpanExporter(OTLPSpanExporter):
    """Drops exception messages, which may quote input and which the SDK and Temporal record."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return super().export([_redact_span(span) for span in spans])


def _redact_span(span: ReadableSpan) -> ReadableSpan:
    attributes = dict(span.attributes or {})
    for event in span.events:
        if event.attributes and "exception.type" in event.attributes:
            attributes.setdefault("error.type", event.attributes["exception.type"])
    return ReadableSpan(
        name=span.name,
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=attributes,
        events=[event for event in span.events if event.name != "exception"],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
