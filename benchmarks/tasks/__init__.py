"""Benchmarks of `evolve`. Run each as `python -m benchmarks.tasks.NAME`."""
