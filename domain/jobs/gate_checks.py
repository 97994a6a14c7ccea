"""The checks that the dispatch gate makes before it claims a permit."""

from collections.abc import Callable
from datetime import datetime

from ..authority.manifest import Ceilings, Destination, OutboundContent
from ..core.records import Code
from .state import Job


class GateRejection(Code):
    CONTENT_TOO_LARGE = "content-too-large"
    NODE_UNDECLARED = "node-undeclared"
    CONTENT_MISMATCH = "content-mismatch"
    PERMIT_MISMATCH = "permit-mismatch"
    DESTINATION_MISMATCH = "destination-mismatch"
    PERMIT_EXPIRED = "permit-expired"
    NODE_UNREACHED = "node-unreached"
    PERMIT_SPENT = "permit-spent"


def check_dispatch(
    job: Job,
    permit_id: str,
    node: str,
    destination: Destination,
    outbound: OutboundContent,
    *,
    ceilings: Ceilings,
    digest: Callable[[bytes], str],
    at: datetime,
) -> GateRejection | None:
    """Return why `outbound` may not be sent to `destination`, or None if it may be claimed."""
    # 1. Check the ceilings first, so that oversized content is never hashed.
    if not ceilings.can_send(outbound):
        return GateRejection.CONTENT_TOO_LARGE

    # 2. The manifest declares content for this node.
    declared = job.manifest.nodes.get(node) if job.manifest else None
    if job.manifest is None or declared is None or declared.body is None:
        return GateRejection.NODE_UNDECLARED

    # 3. Each part and the body match the manifest, with no part added, repeated or missing.
    parts = dict(outbound.parts)
    if len(parts) != len(outbound.parts) or parts.keys() != declared.parts.keys():
        return GateRejection.CONTENT_MISMATCH
    for scope, data in outbound.parts:
        if not declared.parts[scope].matches_bytes(data, digest):
            return GateRejection.CONTENT_MISMATCH
    if not declared.body.matches_bytes(outbound.body, digest):
        return GateRejection.CONTENT_MISMATCH

    # 4. The permit is unclaimed. The claim's transaction makes the authoritative check.
    if any(claim.destination and claim.permit == permit_id for claim in job.claims):
        return GateRejection.PERMIT_SPENT

    # 5. The permit is the job's current one, for this route and this manifest.
    permit = job.permit
    if permit is None or permit.id != permit_id:
        return GateRejection.PERMIT_MISMATCH
    if permit.route != job.route or permit.manifest != job.manifest.fingerprint:
        return GateRejection.PERMIT_MISMATCH

    # 6. The destination is the approved one, privacy terms included.
    if destination != declared.destination:
        return GateRejection.DESTINATION_MISMATCH

    # 7. The permit has not expired.
    if at >= permit.expires_at:
        return GateRejection.PERMIT_EXPIRED

    # 8. The recorded outcomes lead to this node.
    if node != job.node:
        return GateRejection.NODE_UNREACHED
    return None
