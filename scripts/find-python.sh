#!/bin/sh
# Prints the first of these Pythons that the machine has, as in `find-python.sh 3.11 3.13`.
# If it has none, uv fetches the first.
set -e
for version in "$@"; do
    # Each is tried, as a version manager may have a stand-in on the PATH that does not run.
    IFS=:
    for folder in $PATH; do
        "$folder/python$version" -c 'import sys; print(sys.executable)' 2>/dev/null && exit 0
    done
    unset IFS
done

uv=$(command -v uv || echo .venv-uv/bin/uv)
if [ ! -x "$uv" ]; then
    { python3 -m venv .venv-uv && .venv-uv/bin/pip install --quiet uv; } >&2 || {
        echo "Python $1 was not found, nor uv to fetch it. Install either, or run make PYTHON=/path/to/python." >&2
        exit 2
    }
fi
"$uv" python install --no-bin "$1" >&2
"$uv" python find --managed-python "$1"
