"""Linear models: one `Problem`, several solvers, and one driver that certifies them all."""
