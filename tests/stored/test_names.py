"""Names that are data: they are in ledgers, Temporal histories, the fleet protocol or clients.

A refactoring must not change them. When a feature adds a name, add it to `names.json`.
"""

import json
from pathlib import Path

from temporalio import activity, workflow

from placet.adapters.suites.version_store import BUILTIN_POLICIES, BUILTIN_SUITES
from placet.domain import errors
from placet.domain.audit.job_replay import COMMAND_PARSERS
from placet.domain.core.events import EVENT_TYPES
from placet.domain.operations.stream_kinds import STREAM_KINDS

SNAPSHOT_PATH = Path(__file__).with_name("names.json")


async def collect_names(placet):
    server = placet.server
    openapi = (await placet.client.http.get("/api/openapi.json")).json()
    workflows = [workflow._Definition.must_from_class(cls) for cls in server.workflows]
    activities = [*server.activities, *server.host.activities]
    builtin_documents = {f"suite {name}": load() for name, load in BUILTIN_SUITES.items()}
    builtin_documents |= {f"policy {name}": load() for name, load in BUILTIN_POLICIES.items()}
    names = {
        "activities": [
            activity._Definition.must_from_callable(function).name for function in activities
        ],
        "causes": COMMAND_PARSERS,
        "error_types": [name for name, value in vars(errors).items() if isinstance(value, type)],
        "event_types": EVENT_TYPES,
        "openapi_operations": [
            operation["operationId"]
            for path in openapi["paths"].values()
            for operation in path.values()
        ],
        "openapi_schemas": openapi["components"]["schemas"],
        "rpc_methods": [request_type.METHOD for request_type in server.control.handlers],
        "shipped_fingerprints": [
            f"{name} {document.fingerprint}" for name, document in builtin_documents.items()
        ],
        "signals": {signal for definition in workflows for signal in definition.signals},
        "stream_kinds": STREAM_KINDS,
        "workflows": [definition.name for definition in workflows],
    }
    return {kind: sorted(values) for kind, values in names.items()}


async def test_names_that_are_data_match_the_snapshot(placet):
    names = await collect_names(placet)
    assert names == json.loads(SNAPSHOT_PATH.read_text())
