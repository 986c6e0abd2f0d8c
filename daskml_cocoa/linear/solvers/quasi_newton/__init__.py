"""A preconditioned quasi-Newton method on blocks of rows, with the model cut into slices.

The preconditioner treats the heaviest columns, the *head*, exactly. Heavy columns keep the
gradient, and so the gap, large long after the model is good, and Newton steps on the head finish
such a fit.
"""
