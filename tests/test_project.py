import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml

from bitmill.config.sources import shipped_experiments

ROOT = Path(__file__).parents[1]


def test_the_source_root_does_not_hide_pythons_platform_module():
    assert not (ROOT / "platform" / "__init__.py").exists()


def test_cluster_yaml_is_valid_and_leaves_no_command_to_rays_defaults():
    from ray.autoscaler._private.util import prepare_config, validate_config

    written = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    prepared = prepare_config(written)
    validate_config(prepared)
    for key in ("setup_commands", "head_start_ray_commands", "worker_start_ray_commands"):
        assert prepared[key] == written[key]


def test_the_wheel_runs_a_shipped_experiment_from_another_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    script = (
        "import bitmill, json; summary = bitmill.run('quickstart', 'epochs=1', local=True);"
        "print(json.dumps([bitmill.__file__, summary]))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    file, summary = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert Path(file).is_relative_to(tmp_path)
    assert summary["status"] == "finished"
    assert {path.stem for path in Path("site/bitmill/experiments").iterdir()} == set(shipped_experiments())
