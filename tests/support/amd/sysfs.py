"""Writing files as sysfs shows them."""

import os


def write(folder, files):
    """A dictionary among the values becomes lines of `name value`."""
    for name, value in files.items():
        lines = [f"{key} {each}" for key, each in value.items()] if isinstance(value, dict) else str(value).splitlines()
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))


def link(path, target):
    """Relative, so that it leads to the same place inside the tree and as the stand-in shows it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
