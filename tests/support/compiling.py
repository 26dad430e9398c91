"""Compiling through `cached-compile`, whose objects all workers and later runs share."""

import functools
import shlex
import shutil
import subprocess
from pathlib import Path

_CACHED = Path(__file__).with_name("cached-compile")


def build_helper(compiler, sources, output, flags=(), link_flags=()):
    output.parent.mkdir(parents=True, exist_ok=True)
    objects = [f"{output}.{source.stem}.o" for source in sources]
    for source, made in zip(sources, objects, strict=True):
        subprocess.run([_CACHED, compiler, "-w", *flags, "-c", source, "-o", made], check=True)
    subprocess.run([compiler, *objects, *link_flags, "-o", output], check=True)


@functools.cache
def cached_compiler_folder(builds):
    """With this first on PATH, a fresh build folder gets the simulator's objects from the cache."""
    folder = builds / "cached-compiler"
    folder.mkdir()
    if compiler := shutil.which("c++"):
        (folder / "c++").write_text(f'#!/bin/sh\nexec {shlex.join([str(_CACHED), compiler])} "$@"\n')
        (folder / "c++").chmod(0o755)
    return folder
