"""Sending a detached job through Ray Jobs."""

import logging
import os
from pathlib import Path

from bitmill.config.errors import InputError

# `ray job stop` would follow its SIGTERM with SIGKILL after 3 s, before a checkpoint is written.
_SECONDS_TO_STOP = 300


def submit_job(address: str, command: str, files: Path, name: str, variables: dict[str, str]) -> None:
    """`command` runs on the head, in a copy of the folder `files`."""
    from ray.job_submission import JobSubmissionClient

    for noisy in (
        "ray.dashboard.modules.dashboard_sdk",
        "ray._private.runtime_env.packaging",
        "ray.dashboard.utils",
    ):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    # These would win over the address that the user named.
    others = {
        key: os.environ.pop(key) for key in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS") if key in os.environ
    }
    try:
        environment = {
            "working_dir": str(files),
            "env_vars": variables | {"RAY_JOB_STOP_WAIT_TIME_S": str(_SECONDS_TO_STOP)},
        }
        JobSubmissionClient(address).submit_job(
            entrypoint=command, submission_id=name, runtime_env=environment
        )
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        hint = "`ray dashboard cluster.yaml` brings a cluster's to http://127.0.0.1:8265."
        raise InputError(f"Ray's dashboard at {address} took no job: {cause} {hint}", "--address") from None
    finally:
        os.environ.update(others)
