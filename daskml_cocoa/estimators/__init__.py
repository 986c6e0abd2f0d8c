"""The scikit-learn faces: parameters, input checks and fitted attributes."""
