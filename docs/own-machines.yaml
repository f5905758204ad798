# A Ray cluster of your own machines, which this one and the head can reach over ssh with one key.
# Fill in the CHANGE-ME values. Then, from the root of the checkout:
#   bitmill check docs/own-machines.yaml && ray up docs/own-machines.yaml
cluster_name: bitmill
auth_mode: token

provider:
  type: local
  head_ip: CHANGE-ME
  worker_ips: [CHANGE-ME]

auth:
  ssh_user: CHANGE-ME
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/bitmill: .
# The leading slash spares the package's own folder platform/bitmill/runs.
rsync_exclude: [.git, .venv, /runs, "**/__pycache__", ".*_cache"]
rsync_filter: [.gitignore]

initialization_commands: []
setup_commands:
  - python3 -m venv ~/venv && ~/venv/bin/pip install ~/bitmill
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# `ray stop`, and so `ray down`, ends every Ray of yours on a machine.
head_start_ray_commands:
  - ~/venv/bin/ray stop
  # Ray 2.61's newer autoscaler counts the head among the workers, and leaves one of them unstarted.
  - >-
    RAY_enable_autoscaler_v2=0 ~/venv/bin/ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - ~/venv/bin/ray start --address=$RAY_HEAD_IP:6379
