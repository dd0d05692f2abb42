#!/bin/sh
# Prints the path of a Python interpreter of the given version.
#
#     find-python.sh VERSION DIRECTORY [--service]
#
# It tries $PYTHON, an interpreter installed in DIRECTORY earlier, and PATH. Failing those, it installs one in DIRECTORY
# with uv, micromamba or conda. --service skips interpreters in the directories that motefix.service hides.
set -eu

version=$1
directory=$2
hidden_directories=
[ "${3:-}" != --service ] || hidden_directories="/home /root /run/user /tmp /var/tmp"

# Prints the real path of the base interpreter behind $1, which may be a shim or belong to a virtual environment.
resolve_interpreter() {
    "$1" -c '
import ensurepip, os, sqlite3, ssl, sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]:
    sys.exit(1)
print(os.path.realpath(sys._base_executable))' "$version" 2>/dev/null
}

is_hidden() {
    for hidden in $hidden_directories; do
        case $1 in "$hidden"/*) return 0 ;; esac
    done
    return 1
}

find_in_directory() {
    for candidate in "$directory"/*/bin/"python$version"; do
        resolve_interpreter "$candidate" && return
    done
    return 1
}

find_on_path() {
    remaining=$PATH:
    while [ -n "$remaining" ]; do
        for name in "python$version" python3; do
            interpreter=$(resolve_interpreter "${remaining%%:*}/$name") || continue
            is_hidden "$interpreter" || { echo "$interpreter" && return; }
        done
        remaining=${remaining#*:}
    done
    return 1
}

install_with_uv() {
    "$1" python install --no-bin --install-dir "$directory" "$version"
}

install_with_conda() {
    "$1" create --yes --prefix "$directory/conda-$version" --override-channels --channel conda-forge "python=$version"
}

# Raspberry Pi OS has none of the three tools, but its own Python can install uv.
install_uv() {
    python3 -m venv "$directory/uv" && "$directory/uv/bin/pip" install --only-binary :all: uv
}

install_interpreter() {
    install_with_uv uv || install_with_conda micromamba || install_with_conda conda ||
        { install_uv && install_with_uv "$directory/uv/bin/uv"; }
}

if [ -n "${PYTHON:-}" ]; then
    interpreter=$(resolve_interpreter "$PYTHON") ||
        { echo "PYTHON=$PYTHON is not Python $version with venv, ssl and sqlite3: correct or unset it." >&2 && exit 1; }
    is_hidden "$interpreter" || { echo "$interpreter" && exit; }
    echo "The service cannot read PYTHON=$interpreter, so it gets another interpreter." >&2
fi
find_in_directory && exit
find_on_path && exit
mkdir -p "$directory"
install_interpreter >"$directory/install.log" 2>&1 && find_in_directory && exit
echo "Install Python $version${hidden_directories:+ outside /home and /root} and set PYTHON to its path, or install uv;" \
    "the automatic installation failed: see $directory/install.log" >&2
exit 1
