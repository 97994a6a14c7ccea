"""Reads a home's state through the HTTP API, and compares two such snapshots."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .deployment import Deployment

# These fields contain messages that are generated on each read, so their wording may change.
MESSAGE_FIELDS = frozenset({"detail", "message", "why", "explanation"})


@dataclass(frozen=True)
class Snapshot:
    events: list[dict]
    jobs: dict[str, dict]
    explanations: dict[str, dict]
    approvals: dict[str, dict]
    keys: dict[str, dict]
    consents: dict[str, dict]
    qualification: dict
    spend: dict


def take_snapshot(deployment: Deployment, qualification_id: str) -> Snapshot:
    get_json = deployment.get_json
    job_ids = _index_by("id", get_json("/api/jobs?limit=1000")["items"])
    return Snapshot(
        events=deployment.list_events(),
        jobs={job_id: deployment.get_job(job_id) for job_id in job_ids},
        explanations={job_id: get_json(f"/api/jobs/{job_id}/explanation") for job_id in job_ids},
        approvals=_index_by("id", get_json("/api/approvals")["items"]),
        keys=_index_by("name", get_json("/api/keys")),
        consents=_index_by("id", get_json("/api/consents")),
        qualification=get_json(f"/api/qualifications/{qualification_id}"),
        spend=get_json("/api/spend"),
    )


def list_differences(expected: Any, actual: Any) -> list[str]:
    """Describe each JSON value in `expected` that is missing from `actual` or differs there.

    Objects in `actual` may have additional fields. `MESSAGE_FIELDS` are not compared.
    """
    return list(_compare_values(expected, actual, "$"))


def _compare_values(expected: Any, actual: Any, path: str) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name in sorted(expected.keys() - MESSAGE_FIELDS - _get_changed_fields(expected)):
            if name in actual:
                yield from _compare_values(expected[name], actual[name], f"{path}.{name}")
            else:
                yield f"{path}.{name} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, element in enumerate(expected):
            yield from _compare_values(element, actual[index], f"{path}[{index}]")
    elif expected != actual:
        yield f"{path} is {actual!r}; expected {expected!r}"


def _get_changed_fields(record: dict) -> set[str]:
    """Return the fields of `record` whose change the changelog documents."""
    has_new_expiry = record.get("status") == "outcome-unknown" or record.get("batch")
    return {"content_kept_until"} if has_new_expiry else set()


def _index_by(field: str, records: Iterable[dict]) -> dict[str, dict]:
    return {record[field]: record for record in records}
