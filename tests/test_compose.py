"""The promises of compose.yaml that can be checked without running a container."""

import re
import shutil
import subprocess
from pathlib import Path

import yaml

from placet.adapters.config.configuration_file import read_configuration
from placet.domain.registry.fleet_settings import Address

ROOT = Path(__file__).parents[1]
TEXT = (ROOT / "compose.yaml").read_text()
COMPOSE = yaml.safe_load(TEXT)
SERVICES = COMPOSE["services"]


def test_every_image_is_pinned_to_a_release():
    bases = re.findall(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.M)
    images = [service["image"] for service in SERVICES.values() if "image" in service]
    assert [name for name in bases + images if not re.search(r":\d+\.\d+", name)] == []


def test_no_password_has_a_default_and_make_env_writes_each_once(tmp_path):
    uses = re.findall(r"\$\{(\w+)(:?.)", TEXT)
    assert {operator for _, operator in uses} == {":?"}
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            assert "${" in value or not re.search("PASSWORD|PWD|DATABASE_URL", name)

    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    written = []
    for _ in range(2):
        subprocess.run([tmp_path / "deploy" / "make-env"], check=True, capture_output=True)
        written.append(dict(line.split("=") for line in (tmp_path / ".env").read_text().split()))
    assert written[0] == written[1]
    assert written[0].keys() == {name for name, _ in uses}
    assert len({value for value in written[0].values() if len(value) == 48}) == 4
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


def test_only_the_fleets_tls_port_is_open_to_other_machines():
    fleet = read_configuration(ROOT / "deploy" / "control" / "placet.yaml").fleet
    agents, api = Address.parse(fleet.listen).port, Address.parse(fleet.api.listen).port
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"control": [f"{agents}:{agents}", f"127.0.0.1:{api}:{api}"]}
    assert SERVICES["temporal"]["networks"] == SERVICES["postgres"]["networks"] == ["backend"]
    assert COMPOSE["networks"]["backend"]["internal"]


def test_each_service_waits_for_what_it_needs_to_be_healthy_or_done():
    for service in SERVICES.values():
        for name, need in service.get("depends_on", {}).items():
            is_server = SERVICES[name]["restart"] == "unless-stopped"
            expected = "service_healthy" if is_server else "service_completed_successfully"
            assert need["condition"] == expected
    assert all("healthcheck" in SERVICES[name] for name in ("postgres", "temporal", "control"))
    assert [name for name, each in SERVICES.items() if "profiles" in each] == ["collector"]


def test_every_mount_is_a_declared_volume_or_a_file_of_the_repository_read_only():
    for service in SERVICES.values():
        for mount in service["volumes"]:
            source = mount.split(":")[0]
            is_ours = (ROOT / source).exists() and mount.endswith(":ro")
            assert is_ours if source.startswith(".") else source in COMPOSE["volumes"]
