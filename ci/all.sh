#!/usr/bin/env bash
# Everything that a change must pass, on a machine with only Python and make.
set -euo pipefail
cd "$(dirname "$0")/.."

make lint
make test
ci/check-wheel.sh
make test-chaos FITS=5
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
  make test-slurm
else
  echo "SLURM's tests need root on Debian or Ubuntu, and were not run."
fi
