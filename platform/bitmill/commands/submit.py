"""`bitmill submit`."""

import json
import re
import shlex
import tempfile
import uuid
from pathlib import Path
from typing import Any

from bitmill.cluster.jobs import submit_job
from bitmill.config.errors import InputError
from bitmill.config.grid import assignments_of, require_grid
from bitmill.config.minimize_settings import read_goal
from bitmill.config.sources import ExperimentLike, Overrides, read_source
from bitmill.experiment.reading import read_experiment
from bitmill.planning.bundle import Bundle
from bitmill.runs.provenance import SUBMITTED_GIT, git_state
from bitmill.runs.remote import check_url
from bitmill.search.minimize.ladders import ladder_of

DEFAULT_ADDRESS = "http://127.0.0.1:8265"


def submit(
    verb: str,
    experiment: ExperimentLike,
    overrides: Overrides = (),
    *,
    out: str,
    address: str = DEFAULT_ADDRESS,
    mirror: str | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """Start `bitmill run`, `sweep` or `minimize` on a cluster's head, and return without waiting.

    Args:
        verb: `run`, `sweep` or `minimize`.
        experiment: A YAML file, a run folder, a shipped experiment's name, or a dictionary of settings.
        overrides: Settings that win over the file's, as `["optimizer.lr=0.01"]` or `{"optimizer.lr": 0.01}`.
        out: Where runs are kept: an absolute path that every node of the cluster sees.
        address: The URL of Ray's dashboard.
        mirror: A URL such as `s3://bucket/runs`, where the runs are backed up and restored from.
        fresh: Start a `run` again. An earlier run with the same settings is moved aside.

    Returns:
        The `job`'s name, the folder of its `runs`, and the commands `follow`, `status` and `stop`.

    Raises:
        InputError: The settings are wrong, or Ray took no job. The data is checked only on the cluster.

    Example:
        >>> bitmill.submit("sweep", "quickstart", out="/mnt/shared/runs")["follow"]  # doctest: +SKIP
    """
    if verb not in ("run", "sweep", "minimize"):
        raise InputError(f"can submit run, sweep or minimize, not '{verb}'.")
    if fresh and verb != "run":
        raise InputError("applies to run only.", "--fresh")
    if not (out := str(out)).startswith(("/", "~")):
        raise InputError(
            f"'{out}' must be an absolute path on the cluster: a job's own folder is deleted.", "--out"
        )
    if not re.match("https?://", address):
        raise InputError(
            f"'{address}' must be the URL of Ray's dashboard, such as {DEFAULT_ADDRESS}.", "--address"
        )
    if mirror:
        check_url(mirror)
    source = read_source(experiment, overrides)
    if verb == "minimize" and (cost := read_goal(source).settings.cost):
        ladder_of(cost)
    points = require_grid(source).points() if verb == "sweep" else [()]
    experiments = [read_experiment(source, assignments_of(point))[0] for point in points]
    [name] = {each.name for each in experiments}
    declared = {key for each in experiments for plugin in each.recipe.plugins() for key in plugin.file_hashes}
    job = f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40].strip('-') or 'job'}-{uuid.uuid4().hex[:6]}"
    options = ["--address", "auto", "--out", out]
    options += ["--mirror", mirror] if mirror else []
    options += ["--fresh"] if fresh else []
    with tempfile.TemporaryDirectory(prefix="bitmill-job-") as folder:
        arguments = Bundle(Path(folder), declared).add_experiment(source)
        # With `exec`, Ray waits for bitmill itself to stop, not for a shell around it.
        submit_job(
            address,
            shlex.join(["exec", "python", "-P", "-m", "bitmill", verb, *arguments, *options]),
            Path(folder),
            job,
            {SUBMITTED_GIT: json.dumps(git_state(source.files[-1].origin.folder))},
        )
    where = ["--address", address, job]
    return {
        "job": job,
        "runs": f"{out.rstrip('/')}/{name}",
        "follow": shlex.join(["ray", "job", "logs", "--follow", *where]),
        "status": shlex.join(["ray", "job", "status", *where]),
        "stop": shlex.join(["ray", "job", "stop", *where]),
    }
