import shutil
from pathlib import Path

import pytest

from scalehsic.engine.clusters import tls

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_kubernetes_accepts_the_manifests_and_would_catch_a_typo(machine):
    client, peer, port = machine.ports(3)
    etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
    machine.start(
        "etcd",
        *(
            machine.program("etcd"),
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
        ),
        *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
        f"--initial-cluster=default={peers}",
    )
    (machine.folder / "key.pem").write_text(tls.new_security().tls_worker_key)
    (machine.folder / "tokens").write_text("dummy,admin,admin,system:masters\n")
    machine.start(
        "apiserver",
        *(machine.program("kube-apiserver"), f"--etcd-servers={etcd}", f"--secure-port={port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--cert-dir=certificates"),
        *("--endpoint-reconciler-type=none", "--token-auth-file=tokens"),
        *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
        *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
    )
    kubectl = [machine.program("kubectl"), f"--server=https://127.0.0.1:{port}", "--token=dummy"]
    kubectl += ["--certificate-authority=certificates/apiserver.crt", "--cache-dir=cache"]
    kubectl += ["--kubeconfig=/dev/null"]
    machine.until(lambda: not machine.run(*kubectl, "get", "ns/default", status=None).returncode)
    (definition,) = (ROOT / ".servers" / "operator").rglob("crds/daskcluster.yaml")
    machine.run(*kubectl, "create", "-f", definition)
    machine.until(lambda: not machine.run(*kubectl, "get", "daskclusters", status=None).returncode)

    apply = [*kubectl, "apply", "--dry-run=server", "--validate=strict", "-f", "-"]
    manifests = sorted((ROOT / "cluster" / "kubernetes").glob("*.yaml"))
    assert manifests
    for manifest in manifests:
        text = manifest.read_text()
        assert "created (server dry run)" in machine.run(*apply, input=text).stdout
        refused = machine.run(*apply, input=text.replace("readOnly", "readonly"), status=1)
        assert "unknown field" in refused.stderr


def test_systemd_accepts_the_timer_and_would_catch_a_typo(machine, monkeypatch):
    program = machine.folder / "study" / ".venv" / "bin" / "scalehsic"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    monkeypatch.setenv("HOME", str(machine.folder))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(machine.folder))
    units = [
        Path(shutil.copy(u, machine.folder)) for u in ROOT.glob("cluster/schedules/scalehsic.*")
    ]
    verify = [
        machine.program("systemd-analyze"),
        "--user",
        "verify",
        "--recursive-errors=no",
        *units,
    ]
    machine.run(*verify)
    timer = machine.folder / "scalehsic.timer"
    timer.write_text(timer.read_text().replace("Persistent", "Persistant"))
    assert "Persistant" in machine.run(*verify, status=1).stderr
