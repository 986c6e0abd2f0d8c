"""Keeping compiled kernels on disk, and sharing the work of compiling them."""
