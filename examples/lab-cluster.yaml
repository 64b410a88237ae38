# A lab's own machines, over SSH. Copy this over cluster.yaml and fill in the capitals.
cluster_name: uqsweep-lab

provider:
  type: local
  head_ip: HEAD_IP
  worker_ips: [WORKER_IPS]

auth:
  ssh_user: USER_NAME
  ssh_private_key: KEY_FILE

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
  # torch for CUDA on every machine, since those with and without GPUs may share a home folder.
  - TORCH_INDEX=default sh ~/uqsweep-source/install.sh ~/uqsweep-venv ~/uqsweep-source
  - grep -q uqsweep-venv ~/.bashrc || echo 'source ~/uqsweep-venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Ray's second autoscaler never starts the workers of a local provider.
  # The dead proxy keeps Ray from asking cloud metadata addresses. Sweeps do not use it.
  - >-
    UQSWEEP_STORE=SHARED_FOLDER RAY_enable_autoscaler_v2=0
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    http_proxy=http://127.0.0.1:9 no_proxy=127.0.0.1,localhost,HEAD_IP
    ray start --head --port=6379 --node-ip-address=HEAD_IP --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
