"""Newton's method on blocks of rows."""
