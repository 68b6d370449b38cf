"""Derives the bounds of a PyTorch reference by watching it run. `docs/tracer.md` says how."""
