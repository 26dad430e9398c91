"""The wheel, away from the checkout, and the docs' examples."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from harness import HAS_NVIDIA, ROOT, need

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_BLOCK = re.compile(r"^```(?:yaml|cpp|jinja)\n((?:#|//|\{#) (\S+\.\w+)[^\n]*\n.*?)^```", re.MULTILINE | re.DOTALL)
SKIPPED_EXAMPLES = {
    "tutorial.md": ["every element is doubled[n=1024]", "every element is doubled[n=1000]"],
    "spec.md": ["a call[device=3]", "unit"],
    "frameworks.md": ["unit[case=Devices.Peers]"],
}


def test_the_wheel_runs_its_own_specs(project):
    project.tool(
        "sh",
        "-c",
        'cd "$0" && "$1" -m hatchling build -t wheel -d "$2"',
        ROOT,
        sys.executable,
        project.path,
        check=True,
    )
    zipfile.ZipFile(next(project.path.glob("*.whl"))).extractall(project.path / "site")
    project.env["PYTHONPATH"] = str(project.path / "site")
    specs, cmake = (project.hitrun(flag).stdout.strip() for flag in ("--specs-dir", "--cmake-dir"))
    assert specs == str(project.path / "site/hitrun/data/specs")
    assert shutil.which("HitrunConfig.cmake", mode=0, path=cmake)
    need("hipcc")
    need("mpirun")
    result = project.hitrun(specs, "--sim", "mi300x:4")
    assert (result.code, result.report["summary"]["passed"], result.report["summary"]["skipped"]) == (0, 315, 17)


@pytest.mark.parametrize("page", [page for page in PAGES if "```yaml" in page.read_text()], ids=lambda page: page.name)
def test_the_examples_on_a_page_pass(project, page):
    """An example is a file, named in its first line."""
    need("GoogleTest", "gtest.h" not in page.read_text() or Path("/usr/include/gtest").exists())
    need("mpirun", "ranks:" not in page.read_text() or shutil.which("mpirun"))
    need("hipcc", page.name != "migration.md" or shutil.which("hipcc"))
    blocks = FILE_BLOCK.findall(page.read_text())
    assert len([name for _, name in blocks if name.endswith(".yaml")]) == page.read_text().count("```yaml")
    for text, name in blocks:
        project.write(name, text)
    for machine in project.path.glob("*.yaml"):
        assert project.hitrun("devices", "--sim", machine).code == 0
    if (project.path / "specs").exists():
        assert project.hitrun("check", "specs").code == 0
        result = project.run()
        assert (result.code, set(result.statuses.values()) - {"passed", "skipped"}) == (0, set()), result
        skipped = [name for name, status in result.statuses.items() if status == "skipped"]
        assert skipped == SKIPPED_EXAMPLES.get(page.name, [])


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
def test_the_tutorial_fails_and_is_fixed_as_it_says(project):
    page = (ROOT / "docs/tutorial.md").read_text()
    for text, name in FILE_BLOCK.findall(page):
        project.write(name, text)
    result = project.hitrun("specs")
    assert [name for name, status in result.statuses.items() if status != "passed"] == [
        "every element is doubled[n=1000]"
    ]
    assert result.cases["every element is doubled[n=1000]"]["stdout"].strip() in page
    wrong, right = re.search(r"```diff\n-(.*)\n\+(.*)\n", page).groups()
    project.write("specs/twice.cpp", (project.path / "specs/twice.cpp").read_text().replace(wrong, right))
    assert project.hitrun("specs", "--last-failed").statuses == {"every element is doubled[n=1000]": "passed"}


def test_every_link_in_the_docs_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
