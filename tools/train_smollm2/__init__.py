"""Trains the drafter in demo/smollm2: run `corpus`, `train`, then `evaluate`. See docs/reference/demo.md."""
