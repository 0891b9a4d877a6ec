#!/usr/bin/env bash
# Evaluates in N processes. NNODES, NODE_RANK, MASTER_ADDR and PORT join several machines.
if [[ $# -lt 3 ]]; then
    echo "usage: $0 CONFIG CKPT N [arguments of tools/test.py]" >&2
    exit 2
fi
tools="$(dirname "$0")"
exec bash "$tools/python.sh" "$tools/test.py" "$1" "$2" --gpus "$3" "${@:4}"
