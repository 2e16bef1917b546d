# Four nodes of eight A100s behind a 24-hour queue. Copy this file and fill in your cluster's names.
# Keys and tokens do not belong here: export them in the shell that you submit from.

partition: null  # the cluster's default
account: null
qos: null

modules: []  # such as [cuda/12.8]
environment:
  TOKENIZERS_PARALLELISM: "false"
  # Where compute nodes have no internet, fetch the models first and add HF_HUB_OFFLINE: "1".
nccl:
  NCCL_DEBUG: WARN
  # A lost node then fails the job, which is retried, and does not hang it.
  TORCH_NCCL_ASYNC_ERROR_HANDLING: "1"
  # If NCCL picks the wrong network, name yours: NCCL_SOCKET_IFNAME: ib0, NCCL_IB_HCA: mlx5.

signal: USR1
signal_seconds: 900
retries: 3
# On a cluster of exactly four nodes, training pauses now and then to score its checkpoints on them.
evaluations: auto

stages:
  # Where the cluster has several kinds of GPU, set gpu_type to a name from `sinfo -o %G`, such as a100.
  default: {gpu_type: null, cpus: 4, memory: 32G, time: "04:00:00"}
  corpus: {cpus: 2, memory: 16G, time: "24:00:00", array_limit: 128}  # one process a shard
  pretrain: {nodes: 4, gpus_per_node: 8, cpus: 64, memory: 480G, time: "24:00:00"}
  sft: {nodes: 4, gpus_per_node: 8, cpus: 64, memory: 480G, time: "24:00:00"}
  rl: {nodes: 1, gpus_per_node: 8, cpus: 64, memory: 480G, time: "24:00:00"}
  eval: {gpus_per_node: 1, cpus: 8, memory: 96G, time: "12:00:00"}
