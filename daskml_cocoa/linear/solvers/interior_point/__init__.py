"""A primal-dual interior-point method, for small problems on which other solvers stall.

Such stalls come from a very weak penalty, a hinge loss or wildly different scales. Each step
(Mehrotra, 1992) solves one linear system. Rows, and the levels of a category, are eliminated first,
so ten thousand one-hot columns leave only a small dense matrix. It cannot fit Poisson, gamma or
Tweedie models, or multinomial models with more than several hundred rows.
"""
