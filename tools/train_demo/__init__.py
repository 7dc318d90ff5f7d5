"""Trains the byte-level target and drafter in demo/. See docs/reference/demo.md."""
