"""Starting or joining the cluster that a runtime asks for."""

import logging
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from scalehsic.engine.call import algorithm
from scalehsic.engine.clusters.local import Processes
from scalehsic.engine.clusters.profile import Profile
from scalehsic.engine.runtime import Runtime
from scalehsic.errors import RunError

if TYPE_CHECKING:
    from scalehsic.engine.clusters.remote import Cluster

_LOCAL_WAIT = 120  # seconds for a local worker to start, from a slow shared disk if need be
_CONNECT = 60  # seconds for a running scheduler to answer
_CONFIG = {
    # On a pre-emptible queue, a block that loses its worker is seldom to blame.
    "distributed.scheduler.allowed-failures": 10,
    "distributed.worker.profile.enabled": False,  # which the scheduler heeds too
    "distributed.admin.tick.interval": "1s",
    "distributed.deploy.lost-worker-timeout": "2s",
    "distributed.scheduler.work-stealing-interval": "100ms",
}


def connect(runtime: Runtime, workers: int = 1, client: Any = None) -> "Cluster":
    """The `client`'s cluster, or else a new one as the profile says, or else local `workers`."""
    profile: Any = runtime.cluster
    with ExitStack() as exits:
        if client is None and profile is None:
            # First, so that they import Dask while this process does.
            processes = Processes(workers, runtime.device == "gpu")
            exits.callback(processes.stop)

        import dask
        import distributed

        from scalehsic.engine.clusters import queues, tls
        from scalehsic.engine.clusters.remote import Cluster

        if client is not None:
            return Cluster(client, Profile.wait)
        exits.enter_context(dask.config.set(_CONFIG))
        # Dask logs a traceback for every lost worker, which here is routine.
        logger = logging.getLogger("distributed")
        exits.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        dask_: Any = distributed

        def join(target: Any, **options: Any) -> Any:
            # Beside its own scheduler, the driver can reach the workers as that does.
            options |= {"set_as_default": False, "direct_to_workers": not isinstance(target, str)}
            return exits.enter_context(dask_.Client(target, **options))

        if profile is None:
            security = tls.new_security()
            scheduler = dask_.LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                protocol="tls",
                security=security,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=False,
            )
            exits.enter_context(scheduler)
            processes.introduce(scheduler.scheduler_address, security)
            why = "They may have printed the reason above."
            cluster = Cluster(join(scheduler), _LOCAL_WAIT, processes.replace_dead, lambda: why)
            exits.callback(processes.stop)  # before the scheduler, which would wait for them
        elif profile.kind == "scheduler":
            security = profile.certificate and tls.read_certificate(profile.certificate)
            try:
                client = join(
                    profile.address, security=security, timeout=min(profile.wait, _CONNECT)
                )
            except OSError as error:
                cause = error.__cause__ or error
                raise RunError(f"Cannot connect to {profile.address}: {cause}") from None
            cluster = Cluster(client, profile.wait)
            if cluster.call(algorithm) != algorithm():
                raise RunError("The workers have another version of scalehsic. Install this one.")
        else:
            queue = queues.Queue(runtime, profile, exits)
            cluster = Cluster(join(queue.cluster), profile.wait, queue.replace_lost, queue.why_idle)
        cluster.exits = exits.pop_all()
    return cluster
