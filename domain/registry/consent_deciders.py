"""Deciders that grant and revoke standing consents, and stop and resume egress."""

from datetime import datetime

from ..authority.api_keys import Role
from ..authority.challenges import Approval
from ..authority.consents import Consent, ConsentRequest, ConsentTerms
from ..core.enums import Sensitivity
from ..core.events import Event
from ..errors import BadInput, Forbidden, NotFound
from .state import ConsentGranted, ConsentRevoked, EgressSwitched, Registry


def build_consent_terms(
    registry: Registry, request: ConsentRequest, consent_id: str, at: datetime
) -> ConsentTerms:
    """Return consent terms that pin each provider's current URL and privacy terms."""
    destinations = registry.provider_destinations
    for name in request.providers:
        if name not in destinations:
            names = ", ".join(destinations) or "none"
            raise BadInput(
                "provider-unknown", f"placet.yaml has no provider {name}; it has {names}."
            )
    if Sensitivity.CLASSIFIED in request.sensitivities:
        raise BadInput("consent-invalid", "Classified content never leaves its device.")
    if not (request.providers or request.fleet):
        raise BadInput("consent-invalid", "Name at least one provider, or the fleet.")
    return ConsentTerms(
        id=consent_id,
        destinations=tuple(destinations[name] for name in request.providers),
        fleet=request.fleet,
        sensitivities=request.sensitivities,
        expires_at=at + request.valid_for,
        currency=registry.rules.currency,
        max_per_job=request.max_per_job,
        max_total=request.max_total,
    )


def authenticate_approval(registry: Registry, approval: Approval, subject: str, name: str) -> None:
    """Raise `Forbidden` unless a valid approver key has signed the fingerprint `subject`."""
    if approval.approves != subject or not registry.is_authentic(approval):
        raise Forbidden(
            "approval-unauthenticated",
            f"This is not a signature on {name} by the key {approval.key}.",
        )
    key = registry.keys[approval.key]
    if key.revoked:
        raise Forbidden("key-revoked", f"The key {key.name} was revoked. Ask another approver.")
    key.require(Role.APPROVE)


def grant_consent(registry: Registry, consent: Consent, at: datetime) -> list[Event]:
    terms, approval = consent.terms, consent.approval
    authenticate_approval(registry, approval, terms.fingerprint, terms.id)
    if terms.id in registry.consents and registry.consents[terms.id].terms == terms:
        return []
    if terms.id in registry.consents or terms.id in registry.revoked_consents:
        raise BadInput("consent-id-used", f"{terms.id} has been used. Grant a new consent.")
    if at >= terms.expires_at:
        raise BadInput("consent-invalid", "This consent has already expired.")
    return [ConsentGranted(consent=consent)]


def revoke_consent(registry: Registry, consent_id: str, by: str) -> list[Event]:
    if consent_id in registry.consents:
        return [ConsentRevoked(consent=consent_id, by=by)]
    if consent_id in registry.revoked_consents:
        return []
    raise NotFound(
        "consent-unknown",
        f"There is no live consent {consent_id[:80]}. See `placet consents list`.",
    )


def switch_egress(registry: Registry, stopped: bool, by: str) -> list[Event]:
    return [] if registry.egress_stopped == stopped else [EgressSwitched(stopped=stopped, by=by)]
