"""The import contracts behind two guarantees, and the contents of the wheel."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LAYERS = [name.removeprefix("placet.") for name in PROJECT["tool"]["importlinter"]["root_packages"]]


def assert_contracts_hold(*contract_ids):
    options = [f"--contract={contract_id}" for contract_id in contract_ids]
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_domain_does_no_io():
    assert_contracts_hold("pure-domain", "layers")
    for path in (ROOT / "domain").rglob("*.py"):
        assert "datetime.now(" not in path.read_text(), path


def test_only_the_gate_can_reach_a_provider():
    assert_contracts_hold("gate", "http-clients")


def test_the_wheel_holds_every_file_of_every_layer(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, tmp_path / layer, ignore=ignored)
    expected = {
        f"placet/{path.relative_to(tmp_path).as_posix()}"
        for path in tmp_path.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-P", "-m", "build", "--wheel", "--outdir", "dist"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("placet/")} == expected
