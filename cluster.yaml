# An autoscaling cluster on AWS: a CPU head, and spot GPU workers that stop when idle. See docs/cluster.md.
#   ray get-auth-token --generate
#   ray up cluster.yaml
#   ray dashboard cluster.yaml    # an SSH tunnel to the Jobs API, at http://127.0.0.1:8265
cluster_name: mel-ray
max_workers: 2
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's own security group admits SSH, and traffic between the nodes. Open no other port.

auth:
  ssh_user: ubuntu

# A plain Python image, so that every version comes from constraints.txt. The host's image brings the GPU driver.
docker:
  image: python:3.11.7-bookworm
  container_name: mel-ray
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {"CPU": 0}  # it runs the drivers, and no workers
    node_config:
      InstanceType: m7i.4xlarge
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}]
  gpu_worker:
    min_workers: 0
    max_workers: 2
    resources: {"CPU": 48, "GPU": 4}
    node_config:
      InstanceType: g5.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      # Ray makes this profile for the head, with access to S3. Replace it with one for your bucket alone.
      IamInstanceProfile: {Name: ray-autoscaler-v1}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}]

file_mounts:
  /etc/mel-ray/auth_token: ~/.ray/auth_token
  /etc/mel-ray/pyproject.toml: ./pyproject.toml
  /etc/mel-ray/constraints.txt: ./constraints.txt

initialization_commands: []
# The dependencies alone: each job ships mel-ray itself.
setup_commands:
  - apt-get update && apt-get install -y rsync
  - >-
    python -c "import tomllib; print(*tomllib.load(open('/etc/mel-ray/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')"
    > /tmp/requirements.txt
  - pip install -r /tmp/requirements.txt boto3 -c /etc/mel-ray/constraints.txt
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=/etc/mel-ray/auth_token
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=/etc/mel-ray/auth_token
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
