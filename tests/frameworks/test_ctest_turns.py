"""A folder's discovery scripts may rewrite the files that they then read, so two listings at once lose tests."""

from harness import need


def test_runs_list_one_folder_in_turn(project):
    need("ctest")
    project.write(
        "build/CTestTestfile.cmake",
        """
        execute_process(COMMAND sh -c "mkdir busy && sleep 1 && rmdir busy" RESULT_VARIABLE clashed)
        add_test(always /bin/true)
        if(NOT clashed)
          add_test(found /bin/true)
        endif()
        """,
    )
    runs = [project.start("--ctest", "build", "--gpus-per-test", 0, "--out", out) for out in "abc"]
    assert [project.finish(run).statuses for run in runs] == [{"always": "passed", "found": "passed"}] * 3
