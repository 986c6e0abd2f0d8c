"""Gradient-boosted trees (Chen and Guestrin, KDD 2016). `booster.boost` is the way in."""
