from importlib.util import find_spec

# onnxruntime has no wheels for the newest Python.
collect_ignore_glob = [] if find_spec("onnxruntime") else ["*.py"]
