"""Working sets on blocks of columns."""
