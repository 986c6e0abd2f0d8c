"""What rounding does to a fit on nearly collinear columns, and how it is undone.

A QR factorisation of the blocks would do what `basis` does, but would make a sparse matrix dense.
So it is used only for a step whose Hessian has lost its digits to a few large rows that have most
of the curvature.
"""
