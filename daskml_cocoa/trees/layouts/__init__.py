"""How a team of workers shares the growing of a tree."""
