import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import fork_server
from harness import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Or each start of hitrun would compile all its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_sessionfinish():
    fork_server.stop()


@pytest.fixture(scope="session")
def shared_builds(tmp_path_factory):
    return tmp_path_factory.mktemp("builds")


@pytest.fixture
def project(tmp_path, shared_builds):
    made = Project(tmp_path, shared_builds)
    yield made
    for process in made.started:
        if process.poll() is None:
            process.terminate()
            process.wait()
