#!/usr/bin/env bash
# Runs Python from the active environment, or else from this checkout's .venv.
venv="$(cd "$(dirname "$0")/.." && pwd)/.venv"
if [[ -z "${VIRTUAL_ENV:-}" && "${CONDA_DEFAULT_ENV:-base}" == base && -x "$venv/bin/python" ]]; then
    exec "$venv/bin/python" "$@"
fi
exec python3 "$@"
