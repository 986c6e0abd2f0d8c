#!/usr/bin/env bash
# Everything that a change must pass, on a machine with only Python, make and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each pair runs side by side, because neither half keeps two cores busy.
together() {
  "$1" &
  local first=$! status=0
  "$2" || status=$?
  wait "$first" && return "$status"
}
hosts() {
  command -v ip >/dev/null || { apt-get update -qq && apt-get install -qq -y iproute2; } || return
  make test-hosts
}
slurm() {
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    make test-slurm
  else
    echo "SLURM's tests need root on Debian or Ubuntu, and were not run."
  fi
}
lowest() {
  if .venv/bin/python -c 'import sys; sys.exit(sys.version_info >= (3, 13))'; then
    make test-lowest
  else
    echo "The lowest versions need Python 3.11 or 3.12, and were not tested."
  fi
}
others() { lowest && make test-chaos FITS=5 && slurm; }
checkout() { make .venv/.test lint docs; }
installs() { ci/check-wheel.sh && make .venv/newest/.ready; }

make .venv/.package
together checkout installs
make test
make test-thorough
make test-newest
together hosts others
