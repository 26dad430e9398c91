"""hitrun, a test runner for HIP and CUDA. The public Python API is `main` and `__version__`."""

from __future__ import annotations

from hitrun.version import __version__

__all__ = ["__version__", "main"]


def main(arguments: list[str] | None = None) -> int:
    """Run the command line in this process and return its exit code.

    Call it from the main thread of a process that has no other children: a run handles signals and reaps processes.
    """
    from hitrun.cli.main import dispatch  # noqa: PLC0415 (importing any module of hitrun runs this file)

    return dispatch(arguments)
