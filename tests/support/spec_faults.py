"""Loading specs in this process, to see their faults."""

from hitrun.spec.discovery import find_specs
from hitrun.spec.loader import Loader


def faults_of(project):
    """Each as `file:line:column: message`, with the file's path from the project's folder."""
    loader = Loader("amd", "/build")
    loader.load_leniently(find_specs([str(project.path / "specs")]))
    return [fault.replace(f"{project.path}/", "") for fault in dict.fromkeys(loader.faults)]
