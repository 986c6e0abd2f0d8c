"""The single-machine solvers, as compiled functions of arrays."""
