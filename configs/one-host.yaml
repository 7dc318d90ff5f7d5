# Kimi K3's drafter on one host of 8 GPUs. Paths start from this file's folder: change them, or override them.
#
#   launch/mpirun.sh -np 8 -- replay configs/one-host.yaml --output results/one-host \
#     --set drafter.path=/models/Kimi-K3-DSpark --set target.path=/models/Kimi-K3 --set replay.captures=/data/captures
#
# `bench` and `plan` need no download:
#
#   launch/mpirun.sh -np 8 -- bench configs/one-host.yaml --set drafter.random_weights=true
drafter:
  path: kimi-k3-dspark # as shipped, only the published config.json
target:
  path: kimi-k3 # only the LM head is read
runtime:
  collectives: auto # peer memory, where the GPUs can map each other's
  max_batch: 64
# To replay, point the two paths above at the downloaded checkpoints, and name the captures:
# replay:
#   captures: /data/captures
#   index: /data/index.jsonl # or prompt_tokens, unless the captures hold a loss mask
bench:
  batch: [1, 8, 64]
  context: [1024, 8192]
