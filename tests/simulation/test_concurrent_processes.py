"""Two processes of one host, in a fixed interleaving and with no random faults."""

import asyncio

from simulation.environment import Environment
from simulation.processes import Process

from placet.domain.jobs.content import JobRequest
from placet.services.jobs.job_context import REQUEST_BLOB_NAME, JobContext
from support.jobs import make_admission_decided


async def _run_job_during_takeover(environment):
    """Return the stored output of a job whose open claim a second process tried to settle."""
    owner, second = environment.choose_process("desk"), Process(environment, "desk")
    admission = make_admission_decided("desk", "small", environment.clocks.read())
    await owner.registry.commit_change("admit", lambda state, at: [admission])
    request = JobRequest(prompt="Is j-1 done?", category="mechanical", sensitivity="classified")
    context = JobContext(
        owner.create_job_handle("j-1"), environment.disks["desk"].create("j-1"), request.content()
    )
    await owner.runner.stage_submission(context, "j-1", owner.registry.state.keys["sam"], request)
    context.store_blob(REQUEST_BLOB_NAME, request.content().encoded)

    async def take_over_without_commit(*call):
        second_context = await second.runner.open_context("j-1")
        assert second_context.job.claim
        await second.runner._steps.execute_next_step(second_context)
        await asyncio.gather(*second_context.handle.pending_writes)

    environment.fakes._simulate_latency = take_over_without_commit
    await second.registry.refresh()
    assert (await owner.runner.run_until_blocked(context)).status == "completed"
    return await (await second.runner.open_context("j-1")).load_output()


def test_an_uncommitted_takeover_of_a_claim_does_not_displace_its_output():
    environment = Environment(0)
    environment.rng.faults_enabled = False
    with environment.patch_product():
        try:
            output = environment.loop.run_until_complete(_run_job_during_takeover(environment))
        finally:
            environment.loop.run_until_complete(environment.stop())
            environment.loop.close()
    assert output.text in ("yes", "maybe")
