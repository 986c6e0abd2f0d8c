#!/usr/bin/env bash
# Run a command while a private SLURM controller is up.
set -euo pipefail
slurm=$(dirname "$0")/slurm-local.sh
SLURM_LOCAL_DIR=$(mktemp -d)
export SLURM_LOCAL_DIR
trap '"$slurm" stop; rm -rf "$SLURM_LOCAL_DIR"' EXIT
settings=$("$slurm" start)
eval "$settings"
"$@"
