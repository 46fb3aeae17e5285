"""Starts quantd as the Helm chart and the Compose file would, without a cluster or an engine."""

import contextlib
import json
import re
import shutil
import socket
import struct
import subprocess
import urllib.request
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/quantd"
QUANTD = ROOT / "build/bin/quantd"
QUANTCTL = ROOT / "build/bin/quantctl"
WITH_TOKEN = "secrets.tls=server,secrets.token=server"


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def helm(command, values):
    return run("helm", *command, CHART, "--set", f"image.name=quantd:cpu,{values}")


def render(values):
    for command in (["lint", "--strict"], ["template", "test"]):
        result = helm(command, values)
        assert result.returncode == 0, result.stdout + result.stderr
    return {item["kind"]: item for item in yaml.safe_load_all(result.stdout) if item}


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    """Makes the secrets "server" and "client" in the working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("server", "client"):
        subprocess.run([ROOT / "deploy/make-credentials.sh", name], check=True)
    shutil.copy("client/tls.crt", "client/ca.crt")


@contextlib.contextmanager
def serving(environment, mounts):
    """Runs quantd until it listens. `mounts` maps paths in the container to paths here."""
    # A misspelt variable would be ignored.
    flags = re.findall(r"--([a-z-]+)", run(QUANTD, "--help").stdout)
    assert set(environment) <= {"QUANTD_" + flag.upper().replace("-", "_") for flag in flags}
    environment = {name: mounts.get(value, value) for name, value in environment.items()}
    with subprocess.Popen([QUANTD], env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = []
            for line in server.stderr:
                log.append(line)
                if "listening on" in line:
                    break
            else:
                pytest.fail("".join(log))
            yield log
        finally:
            server.terminate()
            server.communicate()
    assert server.returncode == 0


def quantize(port, *flags):
    """Returns the codes, or None if the call fails."""
    request = ["run", "quantize", "x=1,-2,100", "scales=0.5", "--dtype", "int8", "--retries", "0"]
    result = run(QUANTCTL, *request, "-o", "y.safetensors", "--server", f"localhost:{port}", *flags)
    if result.returncode != 0:
        return None
    return struct.unpack("3b", Path("y.safetensors").read_bytes()[-3:])


TLS = ["--tls-ca", "server/tls.crt"]
TOKEN = ["--token-file", "server/token"]
CERTIFICATE = ["--tls-cert", "client/tls.crt", "--tls-key", "client/tls.key"]


@pytest.mark.parametrize(
    ("values", "admitted", "refused"),
    [
        (WITH_TOKEN, TLS + TOKEN, TLS + CERTIFICATE),
        ("secrets.tls=server,secrets.clientCa=client", TLS + CERTIFICATE, TLS + TOKEN),
        ("insecure=true", [], TLS),
    ],
    ids=["token", "certificate", "insecure"],
)
def test_a_pod_serves_and_passes_its_probes(secrets, values, admitted, refused):
    ports = "ports.grpc={},ports.health={},ports.metrics={}".format(*free_ports(3))
    objects = render(f"{values},{ports},drainSeconds=0")
    pod = pod_of(objects)
    (container,) = pod["containers"]
    folders = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    mounts = {
        f"{folders[volume['name']]}/{item['path']}": f"{secret['secretName']}/{item['key']}"
        for volume in pod["volumes"]
        if (secret := volume.get("secret"))
        for item in secret["items"]
    }
    port_of = {port["name"]: port["containerPort"] for port in container["ports"]}
    (service_port,) = objects["Service"]["spec"]["ports"]
    # A headless service maps no ports.
    assert service_port["port"] == port_of[service_port["targetPort"]]

    with serving({entry["name"]: entry["value"] for entry in container["env"]}, mounts) as log:
        assert all(json.loads(line) for line in log)
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            check = container[probe]["grpc"]
            address = f"127.0.0.1:{check['port']}"
            result = run(QUANTCTL, "health", *check.get("service", "").split(), "--server", address)
            assert result.returncode == 0, result.stderr
        assert quantize(service_port["port"], *admitted) == (2, -4, 127)
        assert quantize(service_port["port"], *refused) is None
        with urllib.request.urlopen(f"http://127.0.0.1:{port_of['metrics']}/metrics") as metrics:
            assert b"quantd_" in metrics.read()


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("replicas=1", "set secrets.tls"),
        ("secrets.tls=server", "set secrets.tls"),
        ("secrets.token=server", "set secrets.tls"),
        ("insecure=true,secrets.clientCa=client", "set secrets.tls"),
        ("insecure=true,image.name=", "set image.name"),
        ("insecure=true,secrets.tokn=server", "tokn"),
    ],
)
def test_the_chart_refuses_unsafe_and_misspelt_values(values, words):
    result = helm(["template", "test"], values)
    assert result.returncode != 0
    assert words in result.stderr


@pytest.mark.parametrize(
    ("values", "resource"),
    [
        ("accelerator.kind=cuda", "nvidia.com/gpu"),
        ("accelerator.kind=ascend", "huawei.com/Ascend910"),
        ("accelerator.kind=ascend,accelerator.resource=huawei.com/npu", "huawei.com/npu"),
    ],
)
def test_a_pod_asks_for_its_accelerators(values, resource):
    (container,) = pod_of(render(f"{WITH_TOKEN},accelerator.count=2,{values}"))["containers"]
    assert container["resources"]["limits"] == {"memory": "4Gi", resource: 2}
    assert "command" not in container


def test_every_object_finds_the_pods():
    objects = render(f"{WITH_TOKEN},autoscaling.enabled=true,podMonitor.enabled=true,podLabels.a=b")
    deployment = objects["Deployment"]
    assert "replicas" not in deployment["spec"]
    target = objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]
    assert target["name"] == deployment["metadata"]["name"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    for kind in ("Deployment", "Service", "PodDisruptionBudget", "PodMonitor"):
        selector = objects[kind]["spec"]["selector"]
        assert selector.get("matchLabels", selector).items() < labels.items()


def test_a_scheduler_can_be_named():
    assert "schedulerName" not in pod_of(render(WITH_TOKEN))
    pod = pod_of(render(f"{WITH_TOKEN},schedulerName=volcano"))
    assert pod["schedulerName"] == "volcano"


def test_the_chart_has_the_version_of_the_programs():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == run(QUANTD, "--version").stdout.strip()


def test_the_compose_service_wants_its_token(secrets):
    compose = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())
    service = compose["services"]["quantd"]
    mounts = {
        f"/run/secrets/{name}": f"server/{Path(compose['secrets'][name]['file']).name}"
        for name in service["secrets"]
    }
    (port,) = free_ports(1)
    with serving({"QUANTD_LISTEN": f"0.0.0.0:{port}", **service["environment"]}, mounts):
        assert quantize(port, *TLS, *TOKEN) == (2, -4, 127)
        assert quantize(port, *TLS) is None
