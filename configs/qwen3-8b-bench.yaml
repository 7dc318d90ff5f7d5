# Times Qwen3-8B's shapes on random weights, so nothing needs downloading. They take 17 GB.
drafter:
  path: qwen3-8b-dspark # only for its draft count and its taps
target:
  path: qwen3-8b
  random_weights: true
bench:
  model: target
  batch: [1]
  context: [1024]
  prefill_tokens: 4096
