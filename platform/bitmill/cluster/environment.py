"""The environment variables that shape Ray. It reads most of them once, when it is imported."""

import os
import secrets
import site
import sys
import tempfile
from pathlib import Path

EMBEDDED_FOLDER = "BITMILL_EMBEDDED_RAY"
"""Set in every process of an embedded Ray, to its private folder."""
WAIT_MINUTES = "BITMILL_WAIT_MINUTES"
"""How long a run waits for room on a cluster."""
_DEFAULT_WAIT_MINUTES = 3

# Socket paths may have 103 bytes on macOS. Ray adds up to 64, and our folder's name 12.
_LONGEST_TEMP_ROOT = 26

JOB_SETTINGS = {
    # Train notices that its workers are done only when it polls them, by default every 2 s.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # Each of these would start a helper process whose work bitmill does not use.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # Its print patch shows each line twice.
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # The run folders hold the metrics.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Tune's snapshots are for a restore, which a sweep never uses.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


def wait_minutes() -> int:
    return int(os.environ.get(WAIT_MINUTES, _DEFAULT_WAIT_MINUTES))


def make_private_folder() -> Path:
    root = tempfile.gettempdir()
    short_enough = len(os.fsencode(root)) <= _LONGEST_TEMP_ROOT
    return Path(tempfile.mkdtemp(prefix="bm-", dir=root if short_enough else "/tmp"))


def token_file(folder: Path) -> Path:
    return folder / "auth_token"


def driver_environment() -> dict[str, str]:
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_COLOR_PREFIX": "0", "PYTHONUNBUFFERED": "1"}
    # A job on an embedded Ray inherits that Ray's folder, which is not its driver's to delete.
    inherited = {key: value for key, value in os.environ.items() if key != EMBEDDED_FOLDER}
    return inherited | JOB_SETTINGS | quiet


def embedded_environment(folder: Path) -> dict[str, str]:
    """For a Ray that listens on 127.0.0.1, wants a token, and keeps all its files in `folder`."""
    # Ray asks the cloud's metadata addresses where it runs, unless HOME holds this file.
    # The driver makes `folder` the HOME of Ray's own processes.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    token_file(folder).touch(mode=0o600)
    token_file(folder).write_text(secrets.token_hex(32))
    another_ray = (
        "RAY_ADDRESS",
        "RAY_API_SERVER_ADDRESS",
        "RAY_AUTH_TOKEN",
        "RAY_JOB_CONFIG_JSON_ENV_VAR",
        WAIT_MINUTES,
    )
    inherited = {key: value for key, value in driver_environment().items() if key not in another_ray}
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return inherited | {
        EMBEDDED_FOLDER: str(folder),
        "PYTHONUSERBASE": site.getuserbase(),  # Packages installed with `pip --user` stay in view.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token_file(folder)),
        # Despite its name, this is the one switch that binds Ray to 127.0.0.1, on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Workers that Ray starts ahead of time lack our runtime environment, and would never be used.
        "RAY_prestart_worker_first_driver": "0",
        "RAY_enable_worker_prestart": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
