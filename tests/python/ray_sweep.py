"""Usage: ray_sweep.py FOLDER PROBLEM...

Sweeps on a Ray cluster of its own, whose first worker dies. test_cluster.py runs it where there is only loopback.
"""

import json
import os
import socket
import sys
from pathlib import Path

assert [name for _, name in socket.if_nameindex()] == ["lo"]
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or Ray finds its address by connecting to a public one

import ray  # noqa: E402

from blocksmith import cluster  # noqa: E402

folder, problems = Path(sys.argv[1]), sys.argv[2:]
os.environ["HOME"] = str(folder)  # where Ray leaves a token


class MortalWorker(cluster._Worker):
    def tune(self, problems, *work):
        outcome = super().tune(problems, *work)
        try:
            with open(folder / "lost", "x") as file:
                json.dump(problems, file)
        except FileExistsError:
            return outcome
        os._exit(1)


cluster._Worker = MortalWorker
# With the dashboard and the statistics off, this process would still ask cloud metadata services and report to Ray.
assert ray._private.node.Node.start_api_server
ray._private.node.Node.start_api_server = lambda *args, **options: None
ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=str(folder))
try:
    cluster.tune(problems, folder / "merged.db", arch="sm_90a", level=0)
finally:
    ray.shutdown()
