# Sourced by the entry scripts. Sets $repository, and defines how they get an environment.
# shellcheck shell=bash

repository=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)

# create_environment FOLDER: a new, empty virtual environment. $PYTHON chooses the interpreter.
create_environment() {
    local interpreter=${PYTHON:-python3}
    if ! "$interpreter" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))'; then
        echo "jtvm needs Python 3.11 to 3.14, which $interpreter is not; set PYTHON to one" >&2
        exit 1
    fi
    "$interpreter" -m venv --clear "$1"
}

# use_environment EXTRA: sets $python to an interpreter that has this checkout and that extra of
# pyproject.toml installed.
use_environment() {
    local folder=$repository/.venvs/$1
    local wanted
    # The path is part of it, because neither an environment nor an editable install can be moved.
    wanted=$(echo "$repository" && cat "$repository/pyproject.toml")
    python=$folder/bin/python
    if [[ -x $python && -f $folder/installed && $(<"$folder/installed") == "$wanted" ]]; then
        return
    fi

    echo "Installing jtvm[$1] into $folder" >&2
    # Removed first and written last, so that an interrupted install is done again.
    rm -f "$folder/installed"
    create_environment "$folder"
    # Python 3.11 may bring pip 23.2, which finds no CUDA wheels that suit both jtvm and PyTorch.
    "$python" -m pip install --quiet --upgrade pip
    # setuptools has a banner for every editable install, which a new pip passes on.
    (cd "$repository" && PYTHONWARNINGS="ignore:Editable installation" \
        "$python" -m pip install --quiet --editable ".[$1]")
    echo "$wanted" >"$folder/installed"
}
