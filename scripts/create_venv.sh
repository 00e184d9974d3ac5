#!/bin/sh
# Usage: create_venv.sh PYTHON FOLDER. Says what to do when that Python cannot run Agent-Reach.
python=$1 folder=$2

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    found=$("$python" --version 2>&1) || found="not found"
    echo "Agent-Reach needs Python 3.11 or later, and $python is $found." >&2
    echo "Install a newer one and name it, as in: make demo PYTHON=python3.12" >&2
    exit 1
fi

if ! "$python" -m venv "$folder"; then
    echo "$python could not create $folder. On Debian and Ubuntu, install the package python3-venv." >&2
    exit 1
fi
