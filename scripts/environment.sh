# Sourced by the other scripts. Makes the virtual environment .venv, and installs hitrun in it with the given extras.
root=$(cd "$(dirname "$0")/.." && pwd)

prepare() {
  mark="$root/.venv/installed-$1"
  if [ ! -x "$root/.venv/bin/pip" ]; then
    "${PYTHON:-python3}" -m venv "$root/.venv"
  fi
  if ! cmp -s "$root/pyproject.toml" "$mark"; then
    "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}"
    cp "$root/pyproject.toml" "$mark"
  fi
  PATH="$root/.venv/bin:$PATH"
}
