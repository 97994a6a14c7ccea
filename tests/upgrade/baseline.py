"""Populates a home with the baseline release, and records the state that it leaves."""

import json
from dataclasses import dataclass
from pathlib import Path

from .deployment import Deployment, wait_until
from .documents import (
    CONSENTED_CATEGORY,
    FALLBACK_MODEL,
    KEY_NAME,
    LOCAL_CATEGORY,
    POLICY,
    PRIMARY_MODEL,
    SUITE,
    UNCONSENTED_CATEGORY,
    UNCONSENTED_MODEL,
    build_configuration,
)
from .fake_provider import FakeProvider, Fault, format_completion
from .snapshot import Snapshot, take_snapshot

MODEL_SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
MAX_QUALIFICATION_ATTEMPTS = 8

EXIT_NEGATIVE = 1
EXIT_AWAITING_APPROVAL = 3

# One prompt for each job, by the job's name.
PROMPTS = {
    "local": "Say hello.",
    "provider": "Prompt of the completed provider job: größer, 大きい.",
    "fallback": "Prompt of the job that falls back.",
    "failed": "Prompt of the job that fails with HTTP 503.",
    "outcome-unknown": "Prompt of the job whose connection is closed.",
    "erased": "Prompt of the erased job.",
    "waiting": "Prompt of the job that waits for approval.",
    "endpoint-completed": "Prompt of the completed endpoint request.",
    "endpoint-waiting": "Prompt of the endpoint request that waits for approval.",
}
IDEMPOTENCY_KEY = "request-1"
LOCAL_JOB_OPTIONS = (
    *("--category", LOCAL_CATEGORY),
    *("--sensitivity", "classified"),
    *("--max-output-tokens", 8),
)


@dataclass(frozen=True)
class Batch:
    name: str
    category: str
    prompts: tuple[str, ...]

    def run_rows(self, deployment: Deployment, expected_status: int) -> tuple[str, list[dict]]:
        """Start or resume the batch. Return its API path and the records of its results file."""
        input_file = deployment.home.parent / f"{self.name}.jsonl"
        output_file = input_file.with_suffix(".results.jsonl")
        input_file.write_text("".join(json.dumps({"body": body}) + "\n" for body in self.prompts))
        summary = deployment.run_command(
            *("run", "--batch", input_file, "--prompt", "{body}", "--out", output_file),
            *("--category", self.category, "--max-output-tokens", 8),
            *("--concurrency", 1, "--no-wait"),
            expected_status=expected_status,
        )
        records = [json.loads(line) for line in output_file.read_bytes().splitlines()]
        return f"/api/batches/{summary['id']}", records


# The first two rows run locally. The others exceed the local context window and need approval.
PAUSED_BATCH = Batch(
    "paused",
    LOCAL_CATEGORY,
    ("Name a colour.", "Name a river.", "Long row A." * 400, "Long row B." * 400),
)
# Approved, and still running at shutdown: the provider never responds to `HANGING_ROW_INDEX`.
RUNNING_BATCH = Batch("running", UNCONSENTED_CATEGORY, tuple(f"Row {index}." for index in range(5)))
HANGING_ROW_INDEX = 2


@dataclass(frozen=True)
class BaselineState:
    """`snapshot`, the export and the backup precede `RUNNING_BATCH`. `final_replay` follows it."""

    api_key: str
    audit_key: str
    job_ids: dict[str, str]
    paused_batch_path: str
    paused_batch_records: list[dict]
    running_batch_path: str
    snapshot: Snapshot
    export_directory: Path
    export_replay: dict
    backup_file: Path
    final_replay: dict


def populate_home(baseline: Deployment, provider: FakeProvider) -> BaselineState:
    """Start `baseline` on a new home and create every kind of state. Leave it running."""
    baseline.home.mkdir(mode=0o700)
    (baseline.home / "placet.yaml").write_text(json.dumps(build_configuration(provider.base_url)))
    baseline.start_services()

    qualification_id = _qualify_model(baseline)
    api_key = baseline.run_command("keys", "create", KEY_NAME)["key"]
    baseline.run_command(
        *("consents", "grant", "--provider", "consented", "--sensitivity", "restricted"),
        *("--for", "1d", "--max-per-job", 1, "--max-total", 10),
    )
    job_ids = _submit_jobs(baseline, provider) | _send_endpoint_requests(baseline, api_key)
    paused_batch_path, paused_batch_records = _start_paused_batch(baseline)

    snapshot = take_snapshot(baseline, qualification_id)
    export_directory = baseline.home.parent / "export"
    audit_key = baseline.run_command("audit", "export", export_directory)["key"]
    backup_file = baseline.home.parent / "backup.zip"
    baseline.run_command("backup", backup_file)

    running_batch_path = _start_running_batch(baseline, provider)
    return BaselineState(
        api_key=api_key,
        audit_key=audit_key,
        job_ids=job_ids,
        paused_batch_path=paused_batch_path,
        paused_batch_records=paused_batch_records,
        running_batch_path=running_batch_path,
        snapshot=snapshot,
        export_directory=export_directory,
        export_replay=baseline.run_command("audit", "replay", export_directory),
        backup_file=backup_file,
        final_replay=baseline.run_command("audit", "replay"),
    )


def _qualify_model(baseline: Deployment) -> str:
    """Add and qualify the model, and return the id of the run that admitted it."""
    baseline.run_command(
        "models", "add", MODEL_SOURCE, "--revision", MODEL_REVISION, "--max-output", 32
    )
    suite_file = baseline.home.parent / "suite.json"
    suite_file.write_text(json.dumps(SUITE))
    policy_file = baseline.home.parent / "policy.json"
    policy_file.write_text(json.dumps(POLICY))

    # Each run has a random recall prompt, which a model this small sometimes fails. No policy can
    # waive that check.
    for _ in range(MAX_QUALIFICATION_ATTEMPTS):
        process = baseline.run_process(
            "qualify", MODEL_SOURCE, "--suite", suite_file, "--policy", policy_file
        )
        if process.returncode != EXIT_NEGATIVE:
            break
    assert process.returncode == 0, f"Qualification failed:\n{process.stdout}\n{process.stderr}"
    return json.loads(process.stdout)["id"]


def _submit_jobs(baseline: Deployment, provider: FakeProvider) -> dict[str, str]:
    """Submit jobs with `placet run`, and return their ids by name."""
    provider.faults |= {
        (PRIMARY_MODEL, PROMPTS["fallback"]): Fault.UNAVAILABLE,
        (PRIMARY_MODEL, PROMPTS["failed"]): Fault.UNAVAILABLE,
        (FALLBACK_MODEL, PROMPTS["failed"]): Fault.UNAVAILABLE,
        (PRIMARY_MODEL, PROMPTS["outcome-unknown"]): Fault.DISCONNECT,
    }
    job_ids = {}

    def submit_job(name: str, options: tuple, job_status: str, exit_status: int = 0) -> dict:
        job = baseline.run_command(
            "run", PROMPTS[name], *options, "--no-wait", expected_status=exit_status
        )
        assert job["status"] == job_status, f"Job {name!r} is not {job_status}: {job}"
        job_ids[name] = job["id"]
        return job

    consented = ("--category", CONSENTED_CATEGORY)
    unconsented = ("--category", UNCONSENTED_CATEGORY)
    submit_job("waiting", unconsented, "awaiting-approval", EXIT_AWAITING_APPROVAL)
    assert submit_job("local", LOCAL_JOB_OPTIONS, "completed")["output"]
    for name, model in (("provider", PRIMARY_MODEL), ("fallback", FALLBACK_MODEL)):
        job = submit_job(name, consented, "completed")
        assert job["output"] == format_completion(model, PROMPTS[name]), job
    submit_job("failed", consented, "failed", EXIT_NEGATIVE)
    submit_job("outcome-unknown", consented, "outcome-unknown", EXIT_NEGATIVE)
    erased_job = submit_job("erased", consented, "completed")
    assert baseline.run_command("jobs", "erase", erased_job["id"])["content"] == "erased"
    return job_ids


def _send_endpoint_requests(baseline: Deployment, api_key: str) -> dict[str, str]:
    """Send one request that completes and one that needs approval. Return the job ids by name."""
    completed = baseline.request_completion(
        api_key, CONSENTED_CATEGORY, PROMPTS["endpoint-completed"], IDEMPOTENCY_KEY
    )
    assert completed.status == 200, completed
    waiting = baseline.request_completion(
        api_key, UNCONSENTED_CATEGORY, PROMPTS["endpoint-waiting"]
    )
    assert (waiting.status, waiting.body["error"]["code"]) == (403, "approval-required"), waiting
    return {"endpoint-completed": completed.job_id, "endpoint-waiting": waiting.job_id}


def _start_paused_batch(baseline: Deployment) -> tuple[str, list[dict]]:
    path, records = PAUSED_BATCH.run_rows(baseline, EXIT_AWAITING_APPROVAL)
    statuses = [record["status"] for record in records]
    assert statuses == ["completed"] * 2 + ["awaiting-approval"] * 2, records
    return path, records


def _start_running_batch(baseline: Deployment, provider: FakeProvider) -> str:
    hanging_prompt = RUNNING_BATCH.prompts[HANGING_ROW_INDEX]
    provider.faults[UNCONSENTED_MODEL, hanging_prompt] = Fault.HANG
    path, _ = RUNNING_BATCH.run_rows(baseline, EXIT_AWAITING_APPROVAL)
    baseline.approve_challenges(path)
    wait_until(
        lambda: provider.count_requests(hanging_prompt), f"the provider receives {hanging_prompt!r}"
    )
    return path
