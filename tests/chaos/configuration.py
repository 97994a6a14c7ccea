"""Control's `placet.yaml`, and the consents that the run grants."""

from chaos.observations import ABANDONED_CATEGORY, BUDGETED_KEY

MAIN_PROVIDER = "acme"
# It serves only ABANDONED_CATEGORY, so a consent for it covers no other request.
SECOND_PROVIDER = "globex"
MAX_CONSENT_TOTAL = 20_000


def build_configuration(provider, budget_limit, max_output_tokens=1000):
    providers = {
        MAIN_PROVIDER: provider.config(max_output_tokens=max_output_tokens),
        SECOND_PROVIDER: provider.config(categories=[ABANDONED_CATEGORY]),
    }
    budget = {"name": "tight", "period": "month", "limit": str(budget_limit), "key": BUDGETED_KEY}
    return {"providers": providers, "budgets": [budget]}


async def grant_consent(admin, provider_name, sensitivity):
    """Return the id of a new standing consent."""
    request = {"providers": [provider_name], "sensitivities": [sensitivity], "valid_for": "1d"}
    request |= {"max_per_job": "1", "max_total": str(MAX_CONSENT_TOTAL)}
    terms = await admin.call_api("POST", "/api/consents/draft", request)
    await admin.call_api("POST", "/api/consents", {"terms": terms})
    return terms["id"]
