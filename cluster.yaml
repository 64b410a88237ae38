# `ray up cluster.yaml`, in this folder, with AWS credentials. docs/cluster.md explains it.
cluster_name: uqsweep
max_workers: 12
upscaling_speed: 8.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # One zone, because traffic between zones is billed. It must offer both instance types.
  availability_zone: us-west-2a
  key_pair:
    key_name: uqsweep-us-west-2
  # `ray down` stops the head and keeps its disk, which holds the store.
  cache_stopped_nodes: true

auth:
  ssh_user: ubuntu

head_node_type: head
# Jobs that need no GPU ask for `cpu_only`. Without it, Ray would start GPU machines for them
# once the others are full.
available_node_types:
  head:
    # Half of its cores run classical methods; the rest serve the driver and the store.
    resources: {CPU: 4, cpu_only: 4}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-26.04/latest/ami-id
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 500, VolumeType: gp3, Throughput: 500, Encrypted: true}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, cpu_only: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}

file_mounts:
  ~/uqsweep-source/pyproject.toml: ./pyproject.toml
  ~/uqsweep-source/README.md: ./README.md
  ~/uqsweep-source/constraints.txt: ./constraints.txt
  ~/uqsweep-source/install.sh: ./install.sh
  ~/uqsweep-source/.python-version: ./.python-version
  # The subfolders of data/ are named one by one, so that any images in there stay behind.
  ~/uqsweep-source/data: ./data
  ~/uqsweep-source/data/audit: ./data/audit
  ~/uqsweep-source/data/decoding: ./data/decoding
  ~/uqsweep-source/data/reading: ./data/reading
  ~/uqsweep-source/data/splitting: ./data/splitting
  ~/uqsweep-source/methods: ./methods
  ~/uqsweep-source/orchestrator: ./orchestrator
rsync_exclude: [__pycache__]
rsync_filter: [.rsync-exclude]

setup_commands:
  # A new instance runs its own updates first, and holds apt's lock meanwhile.
  - cloud-init status --wait || true
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -qq
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq python3-venv nfs-common
  - sh ~/uqsweep-source/install.sh ~/uqsweep-venv "$HOME/uqsweep-source[aws]"
  - grep -q uqsweep-venv ~/.bashrc || echo 'source ~/uqsweep-venv/bin/activate' >> ~/.bashrc
  - sudo mkdir -p /srv/uqsweep

head_setup_commands:
  # NFS needs no AWS permission. Ray's security group opens it to the cluster's own nodes only.
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y -qq nfs-kernel-server
  - sudo chown ubuntu /srv/uqsweep
  - echo '/srv/uqsweep *(rw,sync,no_subtree_check)' | sudo tee /etc/exports && sudo exportfs -ra

worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # The head's role may not look up images by name, so workers start from the head's own image.
  - sed -i -E "s#resolve:ssm:[a-z0-9_./-]+#$(ec2metadata --ami-id)#g" ~/ray_bootstrap_config.yaml
  - >-
    ulimit -n 65536; UQSWEEP_STORE=/srv/uqsweep/store
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - mountpoint -q /srv/uqsweep || sudo mount -t nfs4 -o lookupcache=positive $RAY_HEAD_IP:/srv/uqsweep /srv/uqsweep
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
