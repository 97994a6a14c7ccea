"""Windows measurements, from CIM classes, whose names are not localized."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil

from ...domain.core.rational import Fraction
from ...domain.qualification.setup import Accelerator, AcceleratorKind, ThermalState
from .energy import PICOWATT_HOUR_MWH, EnergyCounter
from .source import (
    ProbeSource,
    ProgramRunner,
    classify_thermal_state,
    run_program,
    sum_available_values,
)

_API_LIBRARIES = {AcceleratorKind.DIRECTML: "DirectML.dll", AcceleratorKind.VULKAN: "vulkan-1.dll"}
# `AdapterRAM` has 32 bits, and saturates just below 4 GiB for any larger adapter.
_ADAPTER_RAM_LIMIT = 0xFFE00000


class Windows(ProbeSource):
    def __init__(self, run: ProgramRunner = run_program, libraries: Path | None = None) -> None:
        self._run = run
        self._libraries = libraries or Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")

    def read_processor_name(self) -> str | None:
        return next(
            (row["Name"].strip() for row in self._query_cim("Win32_Processor", "Name")), None
        )

    def list_accelerators(self) -> list[Accelerator]:
        kinds = [kind for kind, name in _API_LIBRARIES.items() if (self._libraries / name).exists()]
        adapters = self._query_cim(
            "Win32_VideoController", "Name,AdapterRAM,DriverVersion,PNPDeviceID"
        )
        return [
            Accelerator(
                kind=kind,
                name=adapter["Name"],
                memory_bytes=_parse_adapter_memory(adapter["AdapterRAM"]),
                driver=adapter["DriverVersion"],
            )
            for adapter in adapters
            # Remote desktop adds a transient adapter.
            if (adapter["PNPDeviceID"] or "").startswith(("PCI\\", "ACPI\\"))
            for kind in kinds
        ]

    def read_accelerator_memory_bytes(self, process_ids: Collection[int]) -> int | None:
        prefixes = tuple(f"pid_{process_id}_" for process_id in process_ids)
        rows = self._query_counters(
            "GPUPerformanceCounters_GPUProcessMemory", "Name,DedicatedUsage"
        )
        return sum_available_values(
            row["DedicatedUsage"] for row in rows if row["Name"].startswith(prefixes)
        )

    def read_thermal_state(self) -> ThermalState:
        zones = self._query_counters("Counters_ThermalZoneInformation", "PercentPassiveLimit")
        limits = (zone["PercentPassiveLimit"] for zone in zones)
        return classify_thermal_state(limit < 100 for limit in limits if limit is not None)

    def read_stall_ratio(self) -> Fraction | None:
        rows = self._query_counters("PerfOS_System", "ProcessorQueueLength")
        queued = sum_available_values(row["ProcessorQueueLength"] for row in rows)
        return None if queued is None else Fraction(queued, queued + (psutil.cpu_count() or 1))

    def list_energy_counters(self) -> list[EnergyCounter]:
        if self._read_package_energy() is None:
            return []
        return [EnergyCounter(self._read_package_energy, PICOWATT_HOUR_MWH)]

    def _read_package_energy(self) -> int | None:
        # The other meters, and `_Total`, would count parts of a package twice.
        meters = self._query_counters("PowerMeterCounter_EnergyMeter", "Name,Energy")
        suffixes = ("_PKG", "_DRAM")
        return sum_available_values(
            meter["Energy"] for meter in meters if meter["Name"].upper().endswith(suffixes)
        )

    def _query_counters(self, name: str, fields: str) -> list[dict[str, Any]]:
        return self._query_cim(f"Win32_PerfRawData_{name}", fields)

    def _query_cim(self, class_name: str, fields: str) -> list[dict[str, Any]]:
        query = f"ConvertTo-Json @(Get-CimInstance {class_name} | Select-Object {fields})"
        shell = self._libraries / "WindowsPowerShell/v1.0/powershell.exe"
        try:
            return json.loads(self._run(str(shell), "-NoProfile", "-Command", query))
        except ValueError:
            return []


def _parse_adapter_memory(reported: int | None) -> int | None:
    return reported if reported and reported < _ADAPTER_RAM_LIMIT else None
