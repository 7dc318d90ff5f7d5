"""Trains the byte-level target and drafter in demo/. See docs/demo.md."""
