# Sourced by the other scripts. Makes the virtual environment .venv, and installs hitrun in it with the given extras.
root=$(cd "$(dirname "$0")/.." && pwd)

fail() {
  echo "$0: $1" >&2
  exit 1
}

need_compiler() {
  for name in "${CXX:-c++}" g++ clang++; do
    command -v "${name%% *}" >/dev/null && return
  done
  fail "there is no C++ compiler on PATH. On Debian or Ubuntu, run: apt-get install g++"
}

make_venv() {
  python=${PYTHON:-python3}
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
    fail "$python is not Python 3.10 or later. Install that, or set PYTHON to one."
  "$python" -c 'import ensurepip, venv' 2>/dev/null ||
    fail "$python cannot make a virtual environment. On Debian or Ubuntu, run: apt-get install python3-venv"
  "$python" -m venv "$root/.venv"
}

prepare() {
  mark="$root/.venv/installed-$1"
  if [ ! -x "$root/.venv/bin/pip" ]; then
    make_venv
  fi
  if ! cmp -s "$root/pyproject.toml" "$mark"; then
    "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}"
    cp "$root/pyproject.toml" "$mark"
  fi
  PATH="$root/.venv/bin:$PATH"
}
