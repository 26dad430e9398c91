"""A stop signal ends waits that are outside the supervisor's own loop."""

import fcntl
import os
import select

from harness import read_pids, shell, wait_until


def test_a_reader_that_has_stopped_reading(project):
    project.spec(shell("t", "true", gpus=0, skip="x" * 200, matrix={"n": list(range(100))}))
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with open(reader), open(writer, "w"):
        process = project.start("specs", stdout=writer)
        wait_until((project.path / "hitrun-out/journal.jsonl").exists)
        wait_until(lambda: b'{"result"' in (project.path / "hitrun-out/journal.jsonl").read_bytes())
        assert not select.select([], [writer], [], 0)[1]
        process.terminate()
        wait_until(lambda: process.poll() is not None)
    result = project.finish(process)
    assert (result.code, len(result.cases) >= 100) == (143, True)


def test_a_compiler_that_does_not_answer(project):
    compiler = project.write("hangs", f"#!/bin/sh\necho $$ > {project.path}/pid; exec sleep 300\n")
    compiler.chmod(0o755)
    project.spec(shell("t", "true"))
    process = project.start("specs", "--sim", "mi300x", env={"CXX": compiler})
    read_pids(project.path / "pid")
    process.terminate()
    wait_until(lambda: process.poll() is not None)
    result = project.finish(process)
    assert (result.code, result.statuses) == (143, {"t": "error"})
