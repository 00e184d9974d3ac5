#!/bin/sh
# Usage: create_venv.sh PYTHON FOLDER. Says what to do when that Python cannot run Agent-Reach.
python=$1 folder=$2

if ! "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null; then
    found=$("$python" --version 2>&1) || found="not found"
    echo "Agent-Reach needs Python 3.11 to 3.14, and $python is $found." >&2
    echo "Install one of those and name it, as in: make demo PYTHON=python3.14" >&2
    exit 1
fi

if ! "$python" -m venv "$folder"; then
    echo "$python could not create $folder. On Debian and Ubuntu, install the package python3-venv." >&2
    exit 1
fi
