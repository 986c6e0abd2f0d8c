"""A preconditioned quasi-Newton method on blocks of rows, with the model cut into slices."""
