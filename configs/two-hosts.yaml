# Kimi K3's drafter on two hosts of 8 GPUs. Both must see the same files at the same paths, which start from this
# file's folder: change them, or override them as in one-host.yaml.
#
#   sbatch --nodes=2 launch/dspark.sbatch replay configs/two-hosts.yaml --output results/two-hosts
#   launch/mpirun.sh -H node-a:8,node-b:8 -- bench configs/two-hosts.yaml --set drafter.random_weights=true
drafter:
  path: kimi-k3-dspark # as shipped, only the published config.json
target:
  path: kimi-k3 # only the LM head is read
runtime:
  collectives: auto # two levels: peer memory within a host, NCCL between hosts; `nccl` is the flat alternative
  max_batch: 64
  timeout_s: 60 # MPI's start-up on many hosts must fit in this too
# To replay, point the two paths above at the downloaded checkpoints, and name the captures:
# replay:
#   captures: /data/captures
#   index: /data/index.jsonl # or prompt_tokens, unless the captures hold a loss mask
bench:
  batch: [1, 8, 64]
  context: [1024, 8192]
