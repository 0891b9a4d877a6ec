#!/usr/bin/env bash
# Trains in N processes. NNODES, NODE_RANK, MASTER_ADDR and PORT join several machines.
if [[ $# -lt 2 ]]; then
    echo "usage: $0 CONFIG N [arguments of tools/train.py]" >&2
    exit 2
fi
tools="$(dirname "$0")"
exec bash "$tools/python.sh" "$tools/train.py" "$1" --gpus "$2" "${@:3}"
