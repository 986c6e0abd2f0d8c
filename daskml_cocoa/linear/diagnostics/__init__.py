"""What fitted coefficients are worth on some rows: deviances, standard errors and checks."""
