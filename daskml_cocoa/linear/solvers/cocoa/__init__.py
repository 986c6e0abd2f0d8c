"""CoCoA. The rounds are in `dual` and `primal`, and the local solves beside them."""
