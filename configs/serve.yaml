# Kimi K3's drafter as a service for several engines. Paths start from this file's folder: change them, or override them.
#
#   dspark plan configs/serve.yaml --ranks 2
#   sbatch launch/serve.sbatch configs/serve.yaml ~/dspark.address \
#     --set drafter.path=/models/Kimi-K3-DSpark --set target.path=/models/Kimi-K3
drafter:
  path: kimi-k3-dspark # as shipped, only the published config.json
target:
  path: kimi-k3 # only the LM head is read
runtime:
  max_batch: 128
  cache_tokens: 8000000
serve:
  metrics: 127.0.0.1:7701
