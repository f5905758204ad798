"""Three hosts on one Linux machine, and a Ray cluster on them through `ray up`.

Each host has its own network, processes, hostname, home and /tmp, and runs an sshd. They share a
bridge that leads nowhere else, and one folder. `ray stop` on a host sees only that host's processes.

As root, with iproute2, openssh-server and rsync: python scripts/hosts.py [COMMAND]
It runs the command, or a shell, on the head, and then takes everything down.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import psutil
import yaml

CHECKOUT = Path(__file__).resolve().parents[1]
SSHD = "/usr/sbin/sshd"


def why_impossible() -> str | None:
    if sys.platform != "linux" or os.geteuid():
        return "building hosts needs root on Linux"
    missing = [
        each for each in ("ip", "tc", "unshare", "nsenter", "ssh", "rsync", SSHD) if not shutil.which(each)
    ]
    return f"building hosts needs {', '.join(missing)}" if missing else None


class Host:
    def __init__(self, number: int, base: Path) -> None:
        self.name, self.address, self.folder = (
            f"host{number}",
            f"10.77.0.{number + 1}",
            base / f"host{number}",
        )
        self.home, self.tmp = self.folder / "home", self.folder / "tmp"
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self.home / "bitmill/platform"),  # The copy that `ray up` makes.
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        self._write_files(base)
        isolated = [
            "unshare",
            "--net",
            "--pid",
            "--mount",
            "--uts",
            "--ipc",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        # The shell is process 1, and reaps orphans. It ends when this process does, in whatever way.
        self._holder = subprocess.Popen(
            [*isolated, "bash", "-ec", self._boot(base)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if (said := self._holder.stdout and self._holder.stdout.readline()) != b"up\n":
            self._holder.kill()
            raise RuntimeError(f"{self.name} did not start: {said!r}")
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def _write_files(self, base: Path) -> None:
        for folder in (self.home / ".ssh", self.tmp):
            folder.mkdir(parents=True)
        (self.home / "venv").symlink_to(sys.prefix)
        shutil.copy(base / "key", self.home / ".ssh/id_ed25519")
        others = [
            line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")
        ]
        exports = " ".join(f"{key}={shlex.quote(value)}" for key, value in self.variables.items())
        files = {
            "passwd": "\n".join([f"root:x:0:0::{self.home}:/bin/bash", *others]),
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}",  # As on Debian and Ubuntu.
            "resolv.conf": "",
            "home/.bashrc": f"export {exports}",
            "home/ray_bootstrap_config.yaml": "{}",  # With it, Ray asks for no cloud metadata.
            "sshd_config": f"HostKey {base}/key\nAuthorizedKeysFile {base}/key.pub\n"
            "StrictModes no\nPasswordAuthentication no\nUsePAM no",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text + "\n")

    def _boot(self, base: Path) -> str:
        commands: list[list[Any]] = [["hostname", self.name], ["ip", "link", "set", "lo", "up"]]
        commands += [
            ["mount", "--bind", self.folder / name, f"/etc/{name}"]
            for name in ("passwd", "hosts", "resolv.conf")
        ]
        commands += [["mount", "-t", "tmpfs", "none", place] for place in ("/run", "/dev/shm")]
        for needed in {base, CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)}:
            if needed.is_relative_to("/tmp"):  # It would be hidden by the host's own.
                inside = self.tmp / needed.relative_to("/tmp")
                commands += [["mkdir", "-p", inside], ["mount", "--bind", needed, inside]]
        commands += [
            ["mount", "--rbind", self.tmp, "/tmp"],
            ["mkdir", "/run/sshd"],
            [SSHD, "-f", self.folder / "sshd_config"],
        ]
        return "; ".join([*(shlex.join(map(str, each)) for each in commands), "echo up", "cat >/dev/null"])

    def start(self, command: Sequence[Any], cwd: Path | None = None, **options: Any) -> subprocess.Popen[str]:
        enter = ["nsenter", "--target", str(self.pid), "--net", "--pid", "--mount", "--uts", "--ipc"]
        inside = ["env", "-C", str(cwd or self.home), *map(str, command)]
        return subprocess.Popen([*enter, *inside], env=self.variables, text=True, **options)

    def run(self, *command: Any, cwd: Path | None = None) -> str:
        process = self.start(
            command, cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        output, errors = process.communicate()
        if process.returncode:
            raise RuntimeError(f"{command} failed on {self.name}:\n{output[-3000:]}{errors[-3000:]}")
        return output

    def processes(self) -> list[psutil.Process]:
        return psutil.Process(self.pid).children(recursive=True)

    def traffic(self) -> tuple[int, int]:
        """The bytes that its interface has sent and received so far."""
        counters = Path(f"/proc/{self.pid}/net/dev").read_text().partition("eth0:")[2].split()
        return int(counters[8]), int(counters[0])

    def lose(self) -> None:
        """As in a power cut: its peers hear nothing, not even a closed connection."""
        self.run("ip", "link", "set", "eth0", "down")
        self.end()

    def end(self) -> None:
        if self._holder.poll() is None:
            os.kill(self.pid, 9)
            self._holder.communicate()


class Hosts:
    """The first is the head."""

    def __init__(self, count: int = 3) -> None:
        self._count, self._cleanup = count, ExitStack()

    def __enter__(self) -> Self:
        with self._cleanup:
            base = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hosts-")))
            self.shared = base / "shared"
            self.shared.mkdir()
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", base / "key"], check=True)
            bridge = "ip link add bridge0 type bridge && ip link set bridge0 up && echo up && cat"
            switch = subprocess.Popen(
                ["unshare", "--net", "sh", "-c", bridge], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            self._switch = self._cleanup.enter_context(switch)
            if not switch.stdout or not switch.stdout.readline():
                raise RuntimeError("the bridge did not come up")
            self.all: list[Host] = []
            for number in range(self._count):
                self.all.append(host := Host(number, base))
                self._cleanup.callback(host.end)
                self._plug_in(host)
            self.head, self._cleanup = self.all[0], self._cleanup.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def _on_switch(self, command: str) -> None:
        subprocess.run(["nsenter", "--target", str(self._switch.pid), "--net", *command.split()], check=True)

    def _plug_in(self, host: Host) -> None:
        self._on_switch(f"ip link add {host.name} type veth peer name eth0 netns {host.pid}")
        self._on_switch(f"ip link set {host.name} master bridge0 up")
        # Ray learns its own address by looking up the route to 8.8.8.8. This one ends on the bridge.
        for command in (
            f"address add {host.address}/24 dev eth0",
            "link set eth0 up",
            "route add 8.8.8.8/32 dev eth0",
        ):
            host.run("ip", *command.split())

    def limit_links(self, megabits: int) -> None:
        """Each host's, in both directions."""
        bucket = f"root tbf rate {megabits}mbit burst 128kb latency 400ms"
        for host in self.all:
            host.run("tc", *f"qdisc replace dev eth0 {bucket}".split())
            self._on_switch(f"tc qdisc replace dev {host.name} {bucket}")

    def ray_up(self, head_cpus: int = 1, worker_cpus: int = 1) -> None:
        """With the file from the docs. Only its installation is left out, since the hosts reach no index."""
        config = yaml.safe_load((CHECKOUT / "docs/own-machines.yaml").read_text())
        config["provider"] |= {
            "head_ip": self.head.address,
            "worker_ips": [each.address for each in self.all[1:]],
        }
        config["auth"]["ssh_user"] = "root"
        config["setup_commands"] = []
        for role, cpus in (("head", head_cpus), ("worker", worker_cpus)):
            config[f"{role}_start_ray_commands"][-1] += (
                f" --num-cpus={cpus} --num-gpus=0 --object-store-memory={10**9}"
            )
        (self.head.home / "cluster.yaml").write_text(yaml.safe_dump(config))
        self.head.run("bitmill", "check", "cluster.yaml")
        self.head.run(
            "ray", "up", "--yes", "--no-config-cache", self.head.home / "cluster.yaml", cwd=CHECKOUT
        )
        is_short = f"sum(each['Alive'] for each in ray.nodes()) < {len(self.all)}"
        script = f"import ray, time; ray.init('auto')\nwhile {is_short}: time.sleep(0.5)"
        self.head.run("timeout", 600, "python", "-c", script)

    def ray_down(self) -> None:
        self.head.run("ray", "down", "--yes", self.head.home / "cluster.yaml", cwd=CHECKOUT)


def main() -> None:
    if reason := why_impossible():
        sys.exit(f"Error: {reason}.")
    with Hosts() as hosts:
        hosts.ray_up()
        print(
            f"Three hosts are up. Try: bitmill run quickstart workers=3 --address auto --out {hosts.shared}"
        )
        sys.exit(hosts.head.start(sys.argv[1:] or ["bash"], hosts.shared).wait())


if __name__ == "__main__":
    main()
