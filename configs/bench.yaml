# Times the published drafter's shapes on random weights, so nothing needs downloading.
drafter:
  path: kimi-k3-dspark
  random_weights: true
bench:
  batch: [1, 8]
  context: [1024, 8192]
