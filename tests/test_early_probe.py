"""On hardware the last run's probe starts before the specs are read."""

import os

import pytest

from harness import is_running, read_pids, wait_until
from nvidia.node import Node, pci, uuid


@pytest.fixture
def node(project):
    node = Node(project)
    project.spec({"name": "count", "expect": {"device_count": 2}})
    assert run(node).code == 0
    return node


def start(node):
    return node.project.start("specs", "--platform", "nvidia", "--build-dir", "build", env=node.env)


def run(node):
    return node.project.finish(start(node))


def replace_probe(node, script):
    path = node.project.write("build/.hitrun/drivers/probe", f"#!/bin/sh\n{script}\n")
    os.chmod(path, 0o755)


def test_a_warm_run_asks_the_runtime_once_and_anew(node):
    shown = node.root / "shown-all"
    node.show([(uuid(0), pci(0))])
    answer = shown.read_text()
    shown.unlink()
    os.mkfifo(shown)  # A second probe would wait for ever.
    process = start(node)
    shown.write_text(answer)
    result = node.project.finish(process)
    assert result.code == 1
    assert result.cases["count"]["unmet"][0]["actual"].startswith("1")


def test_the_answer_of_a_probe_that_is_out_of_date_does_not_count(node):
    two_devices = node.project.write("two", (node.root / "shown-all").read_text())
    node.show([(uuid(0), pci(0))])
    replace_probe(node, f"touch {node.root}/asked; cat {two_devices}")
    assert run(node).statuses == {"count": "failed"}
    assert (node.root / "asked").exists()


def test_one_that_is_out_of_date_and_hangs_is_ended(node):
    replace_probe(node, f"echo $$ > {node.root}/pid; exec sleep 600")
    assert run(node).statuses == {"count": "passed"}
    wait_until(lambda: not is_running(read_pids(node.root / "pid")[0]))


def test_a_fault_in_a_spec_does_not_wait_for_it(node):
    replace_probe(node, "exec sleep 600")
    node.project.spec({"name": "count", "expect": {"devise_count": 2}})
    result = run(node)
    assert result.code == 2
    assert "devise_count" in result.stderr
