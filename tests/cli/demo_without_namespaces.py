"""Runs the whole demo with user namespaces disabled, as in most containers.

It takes minutes, so `make test` leaves it out and CI runs it by name.
"""

import json
import subprocess
import sys

import pytest

from support import container
from support.processes import PLACET_COMMAND, build_environment


@pytest.mark.timeout(1500)
def test_the_demo_completes_whatever_the_qualification_verdict(tmp_path):
    def run_in_container(*arguments):
        command = [sys.executable, container.__file__, *PLACET_COMMAND, *arguments, "--json"]
        process = subprocess.run(
            command, env=build_environment(tmp_path), capture_output=True, text=True
        )
        assert process.stdout, process.stderr
        return json.loads(process.stdout)

    try:
        result = run_in_container("demo")
        assert run_in_container("audit", "verify")["problems"] == []
    finally:
        run_in_container("down")

    admissions = {
        admission["finding"]["category"]: admission
        for admission in result["qualification"]["admissions"]
    }
    mechanical = admissions["mechanical"]
    assert mechanical["finding"]["binding"]["setup"]["runtime"] == "llama.cpp"
    assert mechanical["finding"]["performance"]["successes"] > 0
    local, blocked, approved = (job["status"] for job in result["jobs"])
    assert local == ("completed" if mechanical["listing"] else "blocked")
    assert (blocked, approved) == ("blocked", "completed")
