#!/bin/sh
# Usage: install.sh VENV PIP_ARGUMENT...
# Makes a virtual environment, and installs into it at the versions of constraints.txt.
# PYTHON is the interpreter, of the version in .python-version.
# TORCH_INDEX is the package index that torch comes from, or `default` for pip's usual one.
set -eu
venv=$1
shift
checkout=$(dirname "$0")
constraints=${CONSTRAINTS:-$checkout/constraints.txt}
read -r version <"$checkout/.python-version"
python=${PYTHON:-python$version}

if [ "$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>&1)" != "$version" ]; then
    echo "uqsweep needs Python $version, and \`$python\` is missing or another version." \
        "Install it, or give its path in PYTHON." >&2
    exit 1
fi
# Python would mix the two, and leave the old one in charge.
if [ -e "$venv/pyvenv.cfg" ] && [ ! -e "$venv/bin/python$version" ]; then
    echo "$venv was not made with Python $version. Delete it, and install again." >&2
    exit 1
fi
"$python" -m venv "$venv"

install() {
    "$venv/bin/pip" install --quiet --no-compile --constraint "$constraints" "$@"
}

# On Linux, PyPI's torch brings gigabytes of CUDA libraries. PyTorch's own index has a build
# without them. Whoever has told pip where packages come from is sent nowhere else.
if [ -z "${TORCH_INDEX:-}" ] && [ "$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1 &&
    ! "$venv/bin/pip" config list | grep -E 'index|find-links' >/dev/null; then
    if install --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu \
        torch torchvision; then
        echo "No GPU here, so torch is the CPU build. To use a GPU later, delete $venv and" \
            "install again with TORCH_INDEX=default."
    else
        echo "The CPU build of torch is out of reach, so the larger one from PyPI is installed."
    fi
elif [ "${TORCH_INDEX:-default}" != default ]; then
    install --no-deps --index-url "$TORCH_INDEX" torch torchvision
fi

install "$@"

# pip would compile on one core, and the libraries' tests too. A few of their files never compile.
PYTHONWARNINGS=ignore "$venv/bin/python" -m compileall -qq -j0 -x '/tests/' "$venv/lib" || true
