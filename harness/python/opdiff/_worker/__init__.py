"""Runs Python kernels for the engine. The `opdiff` binary carries these files, so they import nothing else of ours."""
