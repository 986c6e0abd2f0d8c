"""The methods. Each implements `linear.solver.Solver`."""
