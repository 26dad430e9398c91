"""The folder that a test starts in, and how its program is found."""

import os

from harness import shell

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
