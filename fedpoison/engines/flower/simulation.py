"""Flower's simulation runtime: on a Ray that nothing leaves, or on a cluster that a user names."""

import logging
import os
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation

from fedpoison.engines.preflight import Cluster
from fedpoison.errors import ConfigError

_PRIVATE = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # workers see the GPUs that this process sees
}


_joined: list[Cluster] = []


@contextmanager
def joined(cluster: Cluster, cpus: int) -> Iterator[None]:
    """Ray would wait for ever on a wrong address or on resources that no node has."""
    if cluster.address != "auto":
        place = urlsplit(cluster.address if "//" in cluster.address else f"//{cluster.address}")
        try:
            socket.create_connection((place.hostname, place.port or 6379), timeout=10).close()
        except (OSError, ValueError) as error:
            raise ConfigError(f"no Ray cluster answers at {cluster.address}: {error}") from None
    with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):
        ray.init(address=cluster.address, logging_level=logging.ERROR, log_to_driver=False)
    _joined.append(cluster)
    try:
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(r.get("CPU", 0) >= cpus and r.get("GPU", 0) >= cluster.gpus for r in offers):
            raise ConfigError(f"no node of the cluster has {cpus} CPUs and {cluster.gpus:g} GPUs")
        yield
    finally:
        _joined.pop()
        ray.shutdown()


def simulate(server: ServerApp, client: ClientApp, nodes: int, workers: int = 1) -> None:
    """By default one worker process serves every node, and holds the data once."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _PRIVATE))
        # Both libraries read their switch on import, which may have happened already.
        stack.enter_context(patch("flwr.supercore.telemetry.FLWR_TELEMETRY_ENABLED", "0"))
        stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        stack.enter_context(_without_deprecation_notice())
        if ray.is_initialized():  # Flower would leave the cluster, on which more may have to run
            stack.enter_context(patch("ray.shutdown"))
        else:
            stack.callback(ray.shutdown)
            _start_ray(Path(stack.enter_context(tempfile.TemporaryDirectory())), workers)
        resources: dict[str, float] = {
            "num_cpus": 1,
            "num_gpus": _joined[-1].gpus if _joined else 0,
        }
        run_simulation(server, client, nodes, backend_config={"client_resources": {**resources}})


def _start_ray(scratch: Path, workers: int) -> None:
    # Unless its home holds this file, Ray asks cloud metadata addresses where it is running.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    homes = [key for key in ("HOME", "USERPROFILE") if key in os.environ] or ["HOME"]
    for_workers = dict.fromkeys(homes, str(Path.home()))
    for_workers["PYTHONPATH"] = os.pathsep.join(sys.path)
    for_workers["FLWR_LOG_LEVEL"] = "ERROR"
    for_ray = {**dict.fromkeys(homes, str(scratch)), "PYTHONUSERBASE": site.getuserbase()}
    with patch.dict(os.environ, for_ray):
        ray.init(
            address="local",
            num_cpus=workers,
            include_dashboard=False,
            logging_level=logging.ERROR,
            runtime_env={"env_vars": for_workers},
        )


@contextmanager
def _without_deprecation_notice() -> Iterator[None]:
    """`run_simulation` is deprecated, but no other launcher can be called from Python."""

    def keep(record: logging.LogRecord) -> bool:
        return "`run_simulation` function is deprecated" not in record.getMessage()

    logger = logging.getLogger("flwr")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
