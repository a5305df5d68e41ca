"""A Ray cluster that stays on loopback, for tests and benchmarks. Import this before Ray."""

import contextlib
import os
import secrets
import tempfile
from unittest import mock

LOOPBACK = "127.0.0.1"
os.environ.update(
    # Otherwise Ray replaces even an explicit 127.0.0.1 with the address that a socket to a public host gets.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_DATA_USAGE_DISABLED="1",
    RAY_DATA_DISABLE_PROGRESS_BARS="1",
)


@contextlib.contextmanager
def local_cluster(cpus_by_node, object_store_bytes=300 << 20):
    """Connects this process to new nodes, and ends all their processes afterwards."""
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    with contextlib.ExitStack() as stack:
        # Its own folder keeps other programs from finding this cluster. Socket paths must be short.
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        stack.enter_context(
            mock.patch.dict(os.environ, RAY_TMPDIR=folder, RAY_AUTH_TOKEN=secrets.token_hex())
        )
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Even with the dashboard and usage statistics off, this server asks the clouds' metadata services
        # where it is, and reports that statistics are off. Nothing here needs it.
        stack.enter_context(mock.patch.object(Node, "start_api_server"))
        cluster = Cluster()
        stack.callback(cluster.shutdown)
        for cpus in cpus_by_node:
            cluster.add_node(
                num_cpus=cpus,
                resources={"TPU": 0},  # A TPU that it found would be looked up in cloud metadata too.
                node_ip_address=LOOPBACK,
                object_store_memory=object_store_bytes,
                include_dashboard=False,
                no_monitor=True,
            )
        stack.callback(ray.shutdown)
        ray.init(cluster.address, _node_ip_address=LOOPBACK, logging_level="error", log_to_driver=False)
        yield cluster
