"""Messages between workers, and sums in a fixed order."""
