"""Published baselines, and the experiments of CoCoA's paper."""
