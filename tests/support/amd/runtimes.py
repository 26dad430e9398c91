"""The real runtimes that the tests run on, and how hitrun comes to use each."""

import os
from dataclasses import dataclass
from pathlib import Path

from harness import need

# Enough for the tests' own shell scripts.
_PLAIN_TOOLS = ("sh", "cat", "env", "sleep", "true", "false", "mkdir", "rmdir", "touch")


@dataclass(frozen=True)
class Runtime:
    version: str
    library: Path
    prefix: Path | None = None  # Of one that has no headers, so that hitrun must ask it through hip-python.
    borrows_headers: bool = False  # It takes Debian's instead, as a program built for HIP 5 does.

    def __str__(self):
        return f"{self.version}-compiled" if self.borrows_headers else self.version

    def environment(self, project):
        need(f"HIP {self.version}", self.library.exists())
        if not self.prefix:
            return {"ROCM_PATH": None}
        if self.borrows_headers:
            return {"ROCM_PATH": str(self._with_debians_headers(project.shared_builds / f"rocm-{self.version}"))}
        bare = project.path / "bare-bin"
        if not bare.exists():
            project.without_tools(*_PLAIN_TOOLS)
        return {"ROCM_PATH": str(self.prefix), "PATH": str(bare), "CXX": None, "CC": None}

    def _with_debians_headers(self, root):
        if not root.exists():
            (root / "include").mkdir(parents=True)
            (root / "include/hip").symlink_to("/usr/include/hip")
            (root / "lib").symlink_to(self.library.parent)
        return root


_CONDA = Path(os.environ.get("HIP_6_3_PREFIX", "/nonexistent"))
HIP_5_2 = Runtime("5.2", Path("/usr/lib/x86_64-linux-gnu/libamdhip64.so.5"))
HIP_6_3 = Runtime("6.3", _CONDA / "lib/libamdhip64.so.6", _CONDA)
HIP_6_3_COMPILED = Runtime("6.3", HIP_6_3.library, _CONDA, borrows_headers=True)
