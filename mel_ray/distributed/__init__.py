"""The only package that imports Ray. Ray reads these switches when it is imported."""

import os

ON_CLUSTER = "MEL_RAY_ON_CLUSTER"
PATIENCE_HOURS = 6
"""Spot machines can be long in coming, and a large shard long in building."""
WORKER_ENVIRONMENT = {
    "TOKENIZERS_PARALLELISM": "false",
    # Without it, Ray lets a process that reserves no GPU see them all.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    # Keeps activations on the heap; mapping fresh pages for each costs a tenth of the encoder's time.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# Otherwise `uv run` uploads the working folder.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
os.environ.setdefault("RAY_AUTH_MODE", "token")
if not os.environ.get(ON_CLUSTER):
    # Despite its name, this is what makes an embedded Ray bind loopback on Linux too.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
