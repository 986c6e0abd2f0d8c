"""Working sets on blocks of columns.

With an L1 penalty the gap shrinks only like the square root of the error, so near the end the dual
point is projected onto its constraints.
"""
