"""Benchmarks against peer libraries. See docs/benchmarks.md."""
