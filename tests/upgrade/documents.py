"""The configuration, suite and policy with which the baseline release sets up its home."""

# The provider `consented` has a standing consent, and `unconsented` needs an approval for each job.
CONSENTED_CATEGORY = "implementation"
UNCONSENTED_CATEGORY = "architecture"
LOCAL_CATEGORY = "mechanical"

PRIMARY_MODEL = "primary"
FALLBACK_MODEL = "fallback"
UNCONSENTED_MODEL = "large"

KEY_NAME = "application"

SUITE = {
    "name": "upgrade",
    "version": 1,
    "tasks": [
        {
            "id": "greeting",
            "category": LOCAL_CATEGORY,
            "prompt": "Say hello.",
            "max_output_tokens": 8,
            "instruction_adherence": {"matches": "(?s).+"},  # Any reply that is not empty.
        }
    ],
}

# No threshold depends on the speed, load or temperature of the machine.
POLICY = {
    "name": "upgrade",
    "suite": "upgrade",
    "benchmark": {
        "warmups": 0,
        "cold_starts": 1,
        "sustained_rounds": 1,
        "sustained_tokens": 32,
        "recall_tokens": [256],
        "recall_trials": 1,
    },
    "categories": {LOCAL_CATEGORY: {"min_samples": 1, "max_thermally_degraded_samples": 100}},
}


def build_configuration(base_url: str) -> dict:
    """Return the contents of `placet.yaml`, with both providers served at `base_url`."""
    connection = {
        "api": "openai",
        "base_url": base_url,
        "privacy": {"boundary": "provider-managed", "training_use": "none", "retention_days": 30},
    }
    consented_models = {
        PRIMARY_MODEL: _build_model([CONSENTED_CATEGORY], price=1),
        FALLBACK_MODEL: _build_model([CONSENTED_CATEGORY], price=3),
    }
    unconsented_models = {
        UNCONSENTED_MODEL: _build_model([UNCONSENTED_CATEGORY, LOCAL_CATEGORY], price=2)
    }
    return {
        "providers": {
            "consented": connection | {"models": consented_models},
            "unconsented": connection | {"models": unconsented_models},
        },
        # Ranking by failure probability before cost selects plans that have a fallback node.
        "routing": {
            "order": ["preferred-runtime", "lower-failure-probability", "lower-expected-money"]
        },
        "budgets": [{"name": "monthly", "period": "month", "limit": 5, "key": KEY_NAME}],
    }


def _build_model(categories: list[str], price: int) -> dict:
    rate = {"amount": price, "per": 1_000_000}
    return {
        "categories": categories,
        "context_tokens": 32_000,
        "max_output_tokens": 1000,
        "prices": {
            "currency": "USD",
            "valid_until": "2100-01-01",
            "rates": {"input-token": rate, "output-token": rate},
        },
    }
