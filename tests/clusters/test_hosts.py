"""A scheduler and two workers, each on a host of its own, run as the Kubernetes manifest says."""

import json
import os
import sys
from ast import literal_eval
from pathlib import Path

import numpy as np
import pytest

import scalehsic as sh
from scalehsic.engine import document

pytestmark = pytest.mark.slow

MANIFEST = Path(__file__).parents[2] / "cluster" / "kubernetes" / "cluster.yaml"
ADDRESS = "10.77.0.1"
CONNECT = """
import sys
from distributed import Client, Security

files = {"tls_ca_file": "cluster.pem", "tls_client_cert": "cluster.pem"}
security = Security(require_encryption=True, **files)
with Client(sys.argv[1], security=security, timeout=100) as client:
    client.wait_for_workers(2, timeout=100)
    used = client.run(lambda dask_worker: (dask_worker.ip, dask_worker.state.executed_count))
    print(sorted(used.values()))
"""
# Dask's own client does not even try without a certificate. The scheduler speaks first.
GREET = """
import socket, ssl, sys

context = ssl.create_default_context(cafile="cluster.pem")
context.check_hostname = False
context.verify_flags &= ~ssl.VERIFY_X509_STRICT
if sys.argv[2]:
    context.load_cert_chain(sys.argv[2])
plain = socket.create_connection((sys.argv[1], 8786))
assert context.wrap_socket(plain, suppress_ragged_eofs=False).recv(1)
"""
ASK = """
import http.client, sys

for request in sys.argv[3:]:
    connection = http.client.HTTPConnection(sys.argv[1], int(sys.argv[2]))
    connection.request(*request.split())
    print(connection.getresponse().status)
"""


@pytest.fixture
def hosts(machine):
    """Three network namespaces on one bridge, as prefixes for commands."""
    ip = machine.program("ip", root=True)
    names = [f"scalehsic-{os.getpid()}-{n}" for n in range(3)]
    for name in names:
        machine.run(ip, "netns", "add", name)
        machine.exits.callback(machine.run, ip, "netns", "delete", name)
        machine.run(ip, "-n", name, "link", "set", "lo", "up")
    hub = [ip, "-n", names[0]]
    machine.run(*hub, "link", "add", "net", "type", "bridge")
    for n, name in enumerate(names):
        if n:
            machine.run(*hub, "link", "add", f"to{n}", "type", "veth", "peer", "net", "netns", name)
            machine.run(*hub, "link", "set", f"to{n}", "master", "net", "up")
        machine.run(ip, "-n", name, "address", "add", f"10.77.0.{n + 1}/24", "dev", "net")
        machine.run(ip, "-n", name, "link", "set", "net", "up")
    return [[ip, "netns", "exec", name] for name in names]


def test_a_workflow_crosses_a_network_that_only_certificate_holders_can_use(machine, hosts):
    machine.run(*machine.scalehsic, "certificate", "cluster.pem")
    machine.run(*machine.scalehsic, "certificate", "other.pem")
    spec = document.read(MANIFEST)["spec"]
    for n, host in enumerate(hosts):
        (container,) = spec["worker" if n else "scheduler"]["spec"]["containers"]
        words = " ".join(container["command"] + container["args"]).replace("/tls/", "")
        words = words.replace("scalehsic-scheduler", ADDRESS).replace("$(DASK_WORKER_NAME)", str(n))
        variables = [f"{each['name']}={each['value']}" for each in container.get("env", [])]
        command = [sys.executable, "-m", *words.split(), f"--host=10.77.0.{n + 1}"]
        machine.start(f"host{n}", *host, "env", *variables, *command)
    connect = [*hosts[1], sys.executable, "-c", CONNECT, f"tls://{ADDRESS}:8786"]
    machine.run(*connect)

    x = np.random.default_rng(0).normal(size=(12_000, 60))
    np.save(machine.folder / "x.npy", x)
    (machine.folder / "flow.yaml").write_text(
        "version: 1\ninputs: {x: x.npy}\n"
        "steps: {pair: {task: hsic, x: x, y: 'x:0,1', method: exact}}"
    )
    (machine.folder / "profile.yaml").write_text(
        f"version: 1\nkind: scheduler\naddress: tls://{ADDRESS}:8786\ncertificate: cluster.pem"
    )
    done = machine.run(
        *hosts[0], *machine.scalehsic, "run", "flow.yaml", "--cluster=profile.yaml", "--json"
    )
    found = json.loads(done.stdout)["steps"]["pair"]["result"]["statistic"]
    assert found == pytest.approx(sh.hsic(x, x[:, :2], method="exact").statistic, rel=1e-10)
    used = literal_eval(machine.run(*connect).stdout)
    assert [ip for ip, blocks in used if blocks] == ["10.77.0.2", "10.77.0.3"]

    greet = [*hosts[1], sys.executable, "-c", GREET, ADDRESS]
    machine.run(*greet, "cluster.pem")
    for certificate in ("", "other.pem"):
        machine.run(*greet, certificate, status=1)
    machine.until(lambda: "not return a certificate" in (machine.folder / "host0.log").read_text())
    for n, host in enumerate(hosts):  # nothing else listens beyond loopback
        listening = machine.run(*host, machine.program("ss"), "-Hltn").stdout.splitlines()
        assert sum("127.0.0.1:" not in line for line in listening) == (1 if n else 2), listening

    # The operator needs an answer on this port, and on a refusal removes the newest workers.
    ports = {port["name"]: port["port"] for port in spec["scheduler"]["service"]["ports"]}
    ask = [*hosts[1], sys.executable, "-c", ASK, ADDRESS, ports["http-dashboard"]]
    paths = ["POST /api/v1/retire_workers", "GET /json/identity.json", "GET /info/main/logs.html"]
    assert machine.run(*ask, "GET /health", *paths).stdout.split() == ["200", "404", "404", "404"]
