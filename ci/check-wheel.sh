#!/usr/bin/env bash
# Build the wheel, install it with its required dependencies alone, and fit outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT

.venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir "$place" .
.venv/bin/python -m venv "$place/venv"
"$place/venv/bin/python" -m pip install --quiet "$place"/daskml_cocoa-*.whl
cd "$place"
venv/bin/python - <<'PYTHON'
from importlib.resources import files

from sklearn.datasets import load_diabetes

import daskml_cocoa

X, y = load_diabetes(return_X_y=True)
assert "site-packages" in daskml_cocoa.__file__
assert files("daskml_cocoa").joinpath("py.typed").is_file()
assert daskml_cocoa.graph.pagerank
assert daskml_cocoa.Lasso(alpha=0.1).fit(X, y).score(X, y) > 0.5
print("The wheel installs and fits.")
PYTHON
