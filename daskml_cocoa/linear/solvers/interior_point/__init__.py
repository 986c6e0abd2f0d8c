"""A primal-dual interior-point method, for small problems on which other solvers stall."""
