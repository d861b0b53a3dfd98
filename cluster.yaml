# An autoscaling cluster on AWS: a CPU head, and spot GPU workers that stop when idle. See docs/cluster.md.
# First make its two instance profiles, with jobs/cluster/aws-roles.yaml.
cluster_name: mel-ray
max_workers: 2
idle_timeout_minutes: 10
auth_mode: token  # `ray up` copies ~/.ray/auth_token to the nodes

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's own security group admits SSH, and traffic between the nodes. Open no other port.

auth:
  ssh_user: ubuntu

# A plain Python image, so that every version comes from constraints.txt.
# It is built on each node, because Ray copies files into the container with rsync before any set-up runs there.
initialization_commands:
  - >-
    printf '%s\n' 'FROM python:3.11.7-bookworm' 'RUN apt-get update && apt-get install -y rsync'
    | docker build --tag mel-ray-node -
docker:
  image: mel-ray-node
  pull_before_run: false
  container_name: mel-ray
  run_options: ["--ulimit nofile=65536:65536"]
  worker_run_options: ["--gpus all"]  # Ray's own --runtime=nvidia gives this image none; drop it for CPU workers

head_node_type: head
available_node_types:
  head:
    resources: {"CPU": 0}  # it runs the drivers, and no workers
    node_config:
      InstanceType: m7i.4xlarge
      # It has Docker and the GPU driver. torch needs version 580 or later, which Ray's default image lacks.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: mel-ray-head}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}]
  gpu_worker:
    min_workers: 0
    max_workers: 2
    resources: {"CPU": 48, "GPU": 4}
    node_config:
      InstanceType: g5.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: mel-ray-worker}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}]

file_mounts:
  /etc/mel-ray/pyproject.toml: ./pyproject.toml
  /etc/mel-ray/constraints.txt: ./constraints.txt

# The dependencies alone: each job ships mel-ray itself.
setup_commands:
  - >-
    python -c "import tomllib; print(*tomllib.load(open('/etc/mel-ray/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')"
    > /tmp/requirements.txt
  - pip install -r /tmp/requirements.txt boto3 -c /etc/mel-ray/constraints.txt
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
