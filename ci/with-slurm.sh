#!/usr/bin/env bash
# Run a command while a private SLURM controller is up.
set -euo pipefail
slurm=$(dirname "$0")/slurm-local.sh
SLURM_LOCAL_DIR=$(mktemp -d)
export SLURM_LOCAL_DIR
# The daemons may still write a last line to their logs, which must not fail the command.
trap '"$slurm" stop; rm -rf "$SLURM_LOCAL_DIR" || true' EXIT
settings=$("$slurm" start)
eval "$settings"
"$@"
