"""Ray's real autoscaler, with its provider that starts nodes as processes, inside one host."""

import json

import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from hosts import Hosts, why_impossible
from support.experiments import TINY, outcome, write
from support.faults import SERVER

pytestmark = pytest.mark.skipif(why_impossible() is not None, reason=str(why_impossible()))


def test_a_run_waits_for_workers_that_scale_from_zero():
    kinds = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    }
    config = {
        "cluster_name": "growing",
        "max_workers": 2,
        "provider": {
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
        "auth": {},
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "docker": {},
        "file_mounts": {},
        "file_mounts_sync_continuously": False,
    }
    config |= {
        f"{kind}_commands": []
        for kind in (
            "initialization",
            "setup",
            "head_setup",
            "worker_setup",
            "head_start_ray",
            "worker_start_ray",
        )
    }
    config |= {key: [] for key in ("cluster_synced_files", "rsync_exclude", "rsync_filter")}
    settings = TINY | {"workers": 2, "exchange": SERVER}
    with Hosts(1) as hosts:
        head, file = hosts.head, write(hosts.head.home / "ray_bootstrap_config.yaml", json.dumps(config))
        head.variables |= {
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_AUTH_MODE": "disabled",
        }
        head.run("sh", "-c", f"ray start --head --num-cpus=0 --autoscaling-config={file} > ray.log 2>&1")
        command = [
            "bitmill",
            "run",
            write(head.home / "e.yaml", to_yaml(settings)),
            "--address",
            "auto",
            "--json",
        ]
        assert outcome(json.loads(head.run("timeout", 400, *command))) == outcome(
            bitmill.run(settings, local=True)
        )
