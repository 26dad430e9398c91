"""The wheel, away from the checkout, and the docs' examples."""

import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from harness import HAS_NVIDIA, ROOT, need

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_BLOCK = re.compile(
    r"^```(?:yaml|cpp|jinja|python)\n((?:#|//|\{#) (\S+\.\w+)[^\n]*\n.*?)^```", re.MULTILINE | re.DOTALL
)
TUTORIAL = ROOT / "docs/tutorial.md"
SKIPPED_EXAMPLES = {
    "spec.md": ["a call[device=3]", "unit"],
    "existing-suites.md": ["unit[case=Devices.Peers]"],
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


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and "```yaml" in page.read_text()], ids=lambda page: page.name
)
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


def apply_diff(project, diff):
    header, *lines = diff.splitlines(keepends=True)
    path = project.path / header.removeprefix("--- ").strip()
    old = "".join(line[1:] for line in lines if line[0] in " -")
    new = "".join(line[1:] for line in lines if line[0] in " +")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def untimed_lines(output):
    """Without the numbers too, since results come in any order."""
    return set(re.sub(r" \([\d.]+ s\)| \[\d+/\d+\]", "", output).splitlines())


def follow(project, page):
    """Do what a reader does, block by block, and return the last command's result."""
    for block in re.finditer(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        language, text = block.groups()
        if language == "sh":
            result = project.hitrun(*shlex.split(text, comments=True)[1:])
            assert result.code == (1 if "# exits with 1" in text else 0), result
        elif language == "text":
            assert untimed_lines(text) <= untimed_lines(result.stdout), result
        elif language == "diff":
            apply_diff(project, text)
        else:
            project.write(FILE_BLOCK.match(block[0])[2], text)
    return result


def test_the_tutorial_works_with_no_gpu_up_to_its_kernel(project):
    with_no_gpu, kernel = TUTORIAL.read_text().split("## Test a kernel")
    result = follow(project, with_no_gpu)
    failed = {name for name, status in result.statuses.items() if status != "passed"}
    assert failed == {"values come back[n=1][device=1]", "values come back[n=1000][device=1]"}
    for text, name in FILE_BLOCK.findall(kernel):
        project.write(name, text)
    result = project.run()
    assert (result.code, result.statuses["every element is doubled[n=1000]"]) == (0, "skipped"), result


@pytest.mark.skipif(not HAS_NVIDIA, reason="needs an NVIDIA GPU")
def test_the_tutorial_works_to_its_end_on_a_gpu(project):
    result = follow(project, TUTORIAL.read_text())
    assert set(result.statuses.values()) == {"passed"}


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_in_the_docs_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"](docs/{page.name})" not in readme.read_text()] == []
