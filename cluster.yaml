# An autoscaling Ray cluster on AWS for bitmill: a CPU head, spot GPU workers, and one shared folder.
# Fill in the two CHANGE-ME values. Then, from the root of the checkout:
#   bitmill check cluster.yaml && ray up cluster.yaml
# See docs/cluster.md.
cluster_name: bitmill
max_workers: 4
idle_timeout_minutes: 10

# `ray up` makes ~/.ray/auth_token on this machine, and copies it to every node.
auth_mode: token

# Ray's own security group lets in ssh, and traffic between the nodes.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head runs the command, Ray's controllers and the parameter server. Training goes to the workers.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # An Ubuntu 24.04 image with NVIDIA's driver, from your region.
      ImageId: &image ami-CHANGE-ME
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 4
    # bitmill plans with these before any such node is up.
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# Every node installs bitmill from this checkout, so all run the same code.
file_mounts:
  ~/bitmill: .
# The leading slash spares the package's own folder platform/bitmill/runs.
rsync_exclude: [.git, .venv, /runs, "**/__pycache__", ".*_cache"]
rsync_filter: [.gitignore]

# Every list below is written out. Ray's defaults would install a nightly Ray and open the dashboard
# to all interfaces.
initialization_commands: []

setup_commands:
  - sudo apt-get update -q && sudo apt-get install -y -q python3-venv nfs-common
  # An NFS server that every node may mount, such as an EFS file system in the same VPC.
  - mountpoint -q /mnt/shared || (sudo mkdir -p /mnt/shared && sudo mount -t nfs4 CHANGE-ME:/ /mnt/shared)
  - sudo install -d -o ubuntu -g ubuntu /mnt/shared/runs /mnt/shared/data
  - python3 -m venv ~/venv
  - >-
    grep -q BITMILL_DATA ~/.bashrc ||
    echo 'export PATH=~/venv/bin:$PATH BITMILL_DATA=/mnt/shared/data RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc

# The head pins its packages, so that a worker that starts days later gets the same ones.
head_setup_commands:
  - ~/venv/bin/pip install ~/bitmill boto3 optuna
  - ~/venv/bin/pip freeze --exclude bitmill > /mnt/shared/runs/.constraints.txt
worker_setup_commands:
  - ~/venv/bin/pip install --constraint /mnt/shared/runs/.constraints.txt ~/bitmill

head_start_ray_commands:
  - ~/venv/bin/ray stop
  - >-
    ulimit -n 65536;
    ~/venv/bin/ray start --head --port=6379 --object-manager-port=8076
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - ulimit -n 65536; ~/venv/bin/ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
