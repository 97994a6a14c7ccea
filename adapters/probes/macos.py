"""macOS measurements, from system programs that do not need root."""

import json
import re
from typing import Any

import psutil

from ...domain.core.rational import ONE, Fraction
from ...domain.qualification.setup import Accelerator, AcceleratorKind, ThermalState
from .energy import MILLIJOULE_MWH, EnergyCounter
from .source import ProbeSource, ProgramRunner, classify_thermal_state, run_program

_UNITS = {"MB": 2**20, "GB": 2**30}
# The power controller accumulates one sample per second, and publishes the sum once a minute.
_MIN_ENERGY_INTERVAL_S = 600


class MacOS(ProbeSource):
    def __init__(self, run: ProgramRunner = run_program) -> None:
        self._run = run

    def read_processor_name(self) -> str | None:
        return self._run("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string").strip() or None

    def list_accelerators(self) -> list[Accelerator]:
        report = self._run("/usr/sbin/system_profiler", "-json", "SPDisplaysDataType")
        try:
            gpus: list[dict[str, Any]] = json.loads(report)["SPDisplaysDataType"]
        except ValueError, KeyError:
            return []
        return [
            Accelerator(
                kind=AcceleratorKind.METAL,
                name=gpu.get("sppci_model", "GPU"),
                # Apple silicon GPUs have no dedicated memory.
                memory_bytes=_parse_size_bytes(gpu.get("spdisplays_vram", "")),
                driver=metal.removeprefix("spdisplays_"),
            )
            for gpu in gpus
            if (metal := gpu.get("spdisplays_mtlgpufamilysupport") or gpu.get("spdisplays_metal"))
        ]

    def read_thermal_state(self) -> ThermalState:
        # `pmset -g therm` reports nothing on Apple silicon. Level 0 is nominal on every Mac.
        level = self._run("/usr/bin/notifyutil", "-g", "com.apple.system.thermalpressurelevel")
        limits = self._run("/usr/bin/pmset", "-g", "therm")
        return classify_thermal_state(
            [int(value) > 0 for value in re.findall(r"thermalpressurelevel (\d+)", level)]
            + [int(value) < 100 for value in re.findall(r"CPU_Speed_Limit\s*= (\d+)", limits)]
        )

    def read_stall_ratio(self) -> Fraction | None:
        runnable = Fraction(round(psutil.getloadavg()[0] * 100), 100)
        cores = psutil.cpu_count() or 1
        return ONE - cores / max(runnable, Fraction(cores))

    def list_energy_counters(self) -> list[EnergyCounter]:
        return [
            EnergyCounter(self._read_energy, MILLIJOULE_MWH, min_interval_s=_MIN_ENERGY_INTERVAL_S)
        ]

    def _read_energy(self) -> int | None:
        report = self._run("/usr/sbin/ioreg", "-r", "-w0", "-c", "AppleSmartBattery")
        match = re.search(r'"AccumulatedSystemLoad"=(\d+)', report)
        return int(match[1]) if match else None


def _parse_size_bytes(text: str) -> int | None:
    match = re.fullmatch(r"(\d+) ([MG]B)", text)
    return int(match[1]) * _UNITS[match[2]] if match else None
