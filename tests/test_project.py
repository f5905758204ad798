import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from bitmill.config.sources import shipped_experiments

ROOT = Path(__file__).parents[1]


def test_the_source_root_does_not_hide_pythons_platform_module():
    assert not (ROOT / "platform" / "__init__.py").exists()


def test_the_wheel_runs_a_shipped_experiment_from_another_folder(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    script = (
        "import bitmill, json; summary = bitmill.run('minimize-digits', 'epochs=1', local=True);"
        "print(json.dumps([bitmill.__file__, summary]))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    file, summary = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    assert Path(file).is_relative_to(tmp_path)
    assert summary["status"] == "finished"
    assert Path("site/bitmill/report/web/dashboard.html").is_file()
    for file in (ROOT / "platform/bitmill/labels/web").iterdir():
        assert Path("site/bitmill/labels/web", file.name).is_file()
    assert {path.stem for path in Path("site/bitmill/experiments").iterdir()} == set(shipped_experiments())
