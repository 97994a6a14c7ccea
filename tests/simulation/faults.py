"""Faults that last for some seconds: a full disk, a provider's outage and a shutdown."""

import signal

from simulation.fakes import BURST_KINDS, Burst
from simulation.observations import ShutdownRecord

from placet.workers.shutdown import IMMEDIATE_SHUTDOWN_SIGNAL, Shutdown


async def fill_disk(environment, process):
    environment.disks[process.host].fill(environment.rng.uniform(1, 15))


async def start_burst(environment, process):
    """Make one provider, or all of them, fail every call in the same way."""
    rng, providers = environment.rng, list(environment.rules["providers"])
    burst = Burst(rng.choice(BURST_KINDS), environment.loop.time() + rng.uniform(2, 20))
    if providers and rng.one_in(2):
        providers = [rng.choice(providers)]
    environment.fakes.bursts |= dict.fromkeys(providers, burst)


async def shut_down(environment, process):
    """Run `placet down`, with or without `--now`, and start the host again once it has exited."""
    loop, shutdowns = environment.loop, environment.observations.shutdowns
    if process.id in shutdowns:
        return
    record = shutdowns[process.id] = ShutdownRecord(loop.time())
    shutdown = Shutdown()
    handlers = dict(loop.signal_handlers)

    def force_shutdown():
        record.forced_s = min(record.forced_s, loop.time())
        handlers[IMMEDIATE_SHUTDOWN_SIGNAL]()

    handlers[signal.SIGTERM]()
    if environment.rng.one_in(2):
        loop.call_later(environment.rng.choice([0, 0, 1]), force_shutdown)
    await shutdown.wait_and_drain(process.runner)
    environment.restart(process)


async def crash(environment, process):
    if record := environment.observations.shutdowns.get(process.id):
        record.forced_s = min(record.forced_s, environment.loop.time())
    environment.restart(process)
