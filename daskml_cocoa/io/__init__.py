"""Files: the LIBSVM reader and the model format."""
