"""The folder that a test starts in, and how its program is found."""

import itertools
import os
import shutil

from harness import shell
from hitrun.files import find_program

IS_EMPTY = 'test -z "$(ls -A)"'


def test_each_test_starts_in_an_empty_folder_and_only_a_failure_keeps_its_files(project):
    project.spec(
        shell("a", f"{IS_EMPTY} && touch of-a"),
        shell("b", f"{IS_EMPTY} && touch of-b && exit 7"),
        shell("c", IS_EMPTY),
        shell("d", IS_EMPTY),
    )
    scratch = project.path / "hitrun-out/.hitrun/scratch"
    for _ in range(2):
        assert project.run("-j", "1").statuses == {"a": "passed", "b": "failed", "c": "passed", "d": "passed"}
        assert [os.listdir(folder) for folder in scratch.iterdir()] == [["of-b"]]
    assert project.run("-k", "::[acd]").code == 0
    assert not scratch.exists()


def test_a_program_is_found_as_python_finds_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("folder/p", "data", "dangling", "program", "linked"):
        os.makedirs(folder)
    for path, mode in (("data/p", 0o644), ("program/p", 0o755), ("p", 0o755)):
        (tmp_path / path).touch(mode)
    os.symlink("absent", "dangling/p")
    os.symlink("../program/p", "linked/p")
    folders = ["", "absent", "folder", "data", "dangling", "program", f"{tmp_path}/linked"]
    search_paths = ["", *map(":".join, itertools.product(folders, repeat=2))]
    for name, search_path in itertools.product(["p", "q", "./p", "data/p", "folder/p", "linked/p"], search_paths):
        found = shutil.which(name, path=search_path)
        monkeypatch.setenv("PATH", search_path)
        assert find_program(name) == find_program(name, search_path) == (found and os.path.abspath(found))
