"""Usage: ray_sweep.py FOLDER PROBLEM...

Sweeps on a Ray cluster of its own, whose first worker dies, with one more problem that cannot be tuned.
test_cluster.py runs it where there is only loopback.
"""

import contextlib
import os
import socket
import sys
from pathlib import Path

assert [name for _, name in socket.if_nameindex()] == ["lo"]
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # or Ray finds its address by connecting to a public one

import pytest  # noqa: E402
import ray  # noqa: E402

from blocksmith import cluster  # noqa: E402

folder, problems = Path(sys.argv[1]), sys.argv[2:]
os.environ["HOME"] = str(folder)  # where Ray leaves a token


class MortalWorker(cluster._Worker):
    def tune(self, problems, *work):
        outcome = super().tune(problems, *work)
        if outcome.rows:
            with contextlib.suppress(FileExistsError):
                (folder / "lost").touch(exist_ok=False)
                os._exit(1)
        return outcome


cluster._Worker = MortalWorker
cache = folder / "merged.db"
(folder / "space.lua").write_text('return problem.n == 8 and {"sm90_cooperative tile=256x256"} or level(0)')
# With the dashboard and the statistics off, this process would still ask cloud metadata services and report to Ray.
assert ray._private.node.Node.start_api_server
ray._private.node.Node.start_api_server = lambda *args, **options: None
ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=80 << 20, _temp_dir=str(folder))
try:
    with pytest.raises(ValueError, match="no GPU"):
        cluster.tune(problems, cache)
    with pytest.raises(TimeoutError, match="no place for an actor"):
        cluster.tune(problems, cache, workers=1, patience=0.2)
    with pytest.raises(RuntimeError, match=r"some problems were not tuned(?s:.*)fp16"):
        cluster.tune([*problems, "mm fp16 512x8x512"], cache, arch="sm_90a", space=folder / "space.lua")
    losses, get = [ray.exceptions.NodeDiedError("gone"), ray.exceptions.OutOfMemoryError("full")], ray.get

    def lossy_get(call, **options):
        if isinstance(outcome := get(call, **options), cluster._Outcome) and losses:
            raise losses.pop()
        return outcome

    ray.get = lossy_get
    (row,) = cluster.tune(problems[0], folder / "one.db", arch="sm_90a", level=0)
    assert row["problem"] == problems[0] and not losses
finally:
    ray.shutdown()
