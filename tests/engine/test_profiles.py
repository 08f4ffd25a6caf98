import shlex
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

import scalehsic as sh
from scalehsic.engine.clusters import batch, queues
from scalehsic.engine.clusters.profile import read_profile

CLUSTER = Path(__file__).parents[2] / "cluster"


@pytest.mark.parametrize("path", sorted(CLUSTER.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_profile_gives_a_runtime(path):
    assert sh.Runtime(cluster=path).settled().memory.endswith("GB")
    assert sh.Runtime(cluster=path, memory="700MB").settled().memory == "700MB"


@pytest.mark.parametrize(
    ("kind", "directive"), [("slurm", "#SBATCH"), ("pbs", "#PBS"), ("sge", "#$"), ("lsf", "#BSUB")]
)
def test_job_scripts_use_tls_and_quote_paths(kind, directive, tmp_path, monkeypatch):
    monkeypatch.setattr("dask_jobqueue.core.JobQueueCluster.scale", lambda *_, **__: None)
    monkeypatch.setattr(batch, "_run", lambda *_, **__: subprocess.CompletedProcess([], 0, "", ""))
    profile = read_profile(CLUSTER / f"{kind}.yaml")
    profile = replace(
        profile, options=profile.options | {"scheduler_options": {"host": "127.0.0.1"}}
    )
    with ExitStack() as exits:
        queue = queues.Queue(sh.Runtime(workdir=tmp_path / "a b; $(c)"), profile, exits)
        script = queue.cluster.job_script()
        (key,) = queue.folder.glob("*.pem")
        assert key.stat().st_mode & 0o777 == 0o600
    assert directive in script and " tls://127.0.0.1:" in script
    assert f"CA_FILE={shlex.quote(str(key))}\n" in script and "--tls-key" not in script
    assert (f"{directive} -S /bin/bash\n" in script) == (kind in ("pbs", "sge"))
    assert not key.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: slurn", ":2: .*'slurm'"),
        ("kind: slurm\nworker: 2", ":3: .*'workers'"),
        ("kind: local\nmemory: 4", ":3: memory"),
        ("kind: scheduler\naddress: tls://host:1", ":3: .*certificate"),
    ],
)
def test_a_mistake_in_a_profile_has_its_line(tmp_path, text, message):
    (tmp_path / "profile.yaml").write_text(f"version: 1\n{text}")
    with pytest.raises(sh.InputError, match=message):
        read_profile(tmp_path / "profile.yaml")
