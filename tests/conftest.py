import signal

import pytest
from hypothesis import HealthCheck, settings

from harness import Project

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
