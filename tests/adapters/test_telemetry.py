"""The traces and metrics that a full server exports to a local OTLP receiver."""

import asyncio
import os
import sys
from contextlib import ExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from placet.adapters.telemetry.exporter import export_telemetry
from placet.adapters.telemetry.hooks import get_instrumentation
from placet.domain.core.inference import Usage
from placet.services.jobs.steps import JobSteps
from support.endpoint import expect_api_error, make_openai_client, send_chat_request
from support.providers import Fail, FakeOpenAIProvider, Respond
from support.qualification import add_fake_model, qualify_model
from support.server import run_in_process_server
from support.stack import run_subprocess

MARKER = "zebra-marker-4711"
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
TRACE_HEADERS = {
    "traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01",
    "tracestate": f"app={MARKER}",
    "baggage": f"note={MARKER}",
}


class Receiver:
    def __init__(self):
        self.bodies = {"traces": [], "metrics": []}

    async def handle(self, request):
        self.bodies[request.match_info["signal"]].append(await request.read())
        return web.Response()

    def list_spans(self):
        exports = map(ExportTraceServiceRequest.FromString, self.bodies["traces"])
        resources = (resource for export in exports for resource in export.resource_spans)
        scopes = (scope for resource in resources for scope in resource.scope_spans)
        return [span for scope in scopes for span in scope.spans]

    def get_latest_metrics(self):
        [resource] = ExportMetricsServiceRequest.FromString(
            self.bodies["metrics"][-1]
        ).resource_metrics
        return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}


def get_attributes(item):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes
    }


@pytest.fixture(autouse=True)
def clear_otel_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def receiver(monkeypatch):
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/v1/{signal}", receiver.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str(server.make_url("")))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield receiver


async def run_sample_jobs(placet, acme, monkeypatch):
    """Run an approved job whose activity raises once, a failing job and a local job."""
    placet.configure(providers={"acme": acme.config(api_key_env="ACME_KEY")})
    execute_step, pending_errors = JobSteps.execute_next_step, []

    async def execute_or_raise(steps, context):
        if pending_errors:
            raise pending_errors.pop()
        await execute_step(steps, context)

    monkeypatch.setattr(JobSteps, "execute_next_step", execute_or_raise)
    async with make_openai_client(placet, max_retries=0) as client:
        approval_error = await expect_api_error(
            send_chat_request(client, MARKER, extra_headers=TRACE_HEADERS)
        )
        pending_errors.append(ValueError(f"cannot read {MARKER}"))
        acme.enqueue_steps(
            Respond(MARKER, usage=Usage(input_tokens=10, cached_input_tokens=5, output_tokens=7))
        )
        await placet.client.approvals.approve(approval_error.body["approval"]["challenges"][0])
        assert (await send_chat_request(client, MARKER)).choices[0].message.content == MARKER

        await placet.consent("acme")
        acme.enqueue_steps(*[Fail(500, MARKER)] * 8)
        await expect_api_error(
            send_chat_request(client, MARKER, extra_headers={"Idempotency-Key": MARKER})
        )
        await placet.client.http.get(f"/api/jobs/{MARKER}?{MARKER}=1")
        await placet.client.http.get(f"/{MARKER}")

        await add_fake_model(placet.home, {MARKER: MARKER})
        await qualify_model(placet.client)
        await send_chat_request(client, MARKER)
    return approval_error.body["job"]


async def test_a_trace_covers_a_job_and_contains_no_content(
    receiver, tmp_path, database, stack, monkeypatch
):
    monkeypatch.setenv("ACME_KEY", f"sk-{MARKER}")
    telemetry = ExitStack()
    telemetry.enter_context(export_telemetry())
    try:
        async with (
            FakeOpenAIProvider() as acme,
            run_in_process_server(tmp_path, database, stack) as placet,
        ):
            job_id = await run_sample_jobs(placet, acme, monkeypatch)
    finally:
        await asyncio.to_thread(telemetry.close)  # it blocks on the receiver, which is on this loop

    spans = receiver.list_spans()
    trace_spans = {span.span_id: span for span in spans if span.trace_id.hex() == TRACE_ID}
    [call] = [span for span in trace_spans.values() if span.name == "chat acme-large"]
    ancestors = [call]
    while parent := trace_spans.get(ancestors[-1].parent_span_id):
        ancestors.append(parent)
    names = [span.name for span in ancestors]
    assert names[1:3] == ["job dispatch", "RunActivity:dispatch_and_settle"]
    assert names[-2:] == ["SignalWithStartWorkflow:job", "POST /v1/chat/completions"]
    assert (
        get_attributes(call).items()
        >= {
            "placet.job.id": job_id,
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "acme",
            "gen_ai.usage.input_tokens": 15,
            "gen_ai.usage.output_tokens": 7,
        }.items()
    )
    assert {"ValueError", "http-500"} <= {get_attributes(span).get("error.type") for span in spans}
    assert "chat answering" in {span.name for span in spans}

    metrics = receiver.get_latest_metrics()
    durations = metrics["placet.job.duration"].histogram.data_points
    assert sorted((get_attributes(point)["placet.status"], point.count) for point in durations) == [
        ("completed", 1),
        ("completed", 1),
        ("failed", 1),
    ]
    assert sum(
        point.as_double for point in metrics["placet.cost"].sum.data_points
    ) == pytest.approx(136.5e-6)
    assert {"gen_ai.client.token.usage", "http.server.request.duration"} <= metrics.keys()

    exported_bytes = b"".join(receiver.bodies["traces"] + receiver.bodies["metrics"])
    assert MARKER.encode() not in exported_bytes
    assert placet.key.encode() not in exported_bytes


@pytest.mark.parametrize(
    "settings",
    [
        {"OTEL_SDK_DISABLED": "TRUE"},
        {"OTEL_TRACES_EXPORTER": "none", "OTEL_METRICS_EXPORTER": "none"},
        {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "", "OTEL_SERVICE_NAME": "mine"},
    ],
)
async def test_disabled_or_unsupported_settings_export_nothing(receiver, monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with export_telemetry():
        assert get_instrumentation() is None


async def test_opentelemetry_is_not_imported_unless_enabled():
    script = (
        "import sys, placet.workers.main, placet.adapters.telemetry.logs\n"
        "from placet.adapters.telemetry.exporter import export_telemetry\n"
        "with export_telemetry(): print([name for name in sys.modules if 'opentelemetry' in name])"
    )
    assert await run_subprocess([sys.executable, "-c", script]) == "[]\n"
