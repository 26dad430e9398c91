"""A user's template cannot hold a run or exhaust the machine."""

import signal

import psutil
import pytest

from harness import is_running, wait_until

ENDLESS = "{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}"


def templates(project, **texts):
    for name, text in texts.items():
        project.write(f"specs/{name}.c.j2", f"// The first line.\n{text}\n")
    build = {name: {"template": f"{name}.c.j2", "compiler": "cc"} for name in texts}
    project.spec(*({"name": name, "run": name} for name in texts), build=build)


def test_each_limit_is_an_error_with_its_place_and_costs_no_other_test(project):
    templates(
        project,
        time=ENDLESS,
        memory="{{ 'x' * 10**10 }}",
        output="{% for i in range(100000) %}{{ 'x' * 1000 }}{% endfor %}",
        depth="{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        good="int main(void) { return {{ 2**3 * 2 - 16 }}; }",
    )
    result = project.run()
    assert result.statuses.pop("good") == "passed"
    limits = {"time": "5 s of processor", "memory": "512 MiB", "output": "16 MiB", "depth": "too deeply"}
    for name, limit in limits.items():
        case = result.cases[name]
        assert case["status"] == "error"
        assert f"specs/{name}.c.j2:2: " in case["message"]
        assert limit in case["message"]


@pytest.mark.parametrize(
    ("command", "text", "number"),
    [
        ("run", ENDLESS, signal.SIGTERM),
        ("build", "{{ 9 ** (9 ** 9) }}", signal.SIGINT),
        ("check", "{{ [1]|slice(1000000000000)|max }}", signal.SIGINT),
    ],
)
def test_a_signal_stops_a_template(project, command, text, number):
    templates(project, slow=text)
    process = project.start(command, "specs", *([] if command == "check" else project.on_simulator()))
    parent = psutil.Process(process.pid)

    def busy_copy():
        try:
            copies = [each for each in parent.children() if each.cmdline() == parent.cmdline()]
            return [each for each in copies if each.cpu_times().user > 0.2]
        except psutil.NoSuchProcess:
            return []

    (child,) = wait_until(busy_copy)
    process.send_signal(number)
    result = project.finish(process)
    assert (result.code, is_running(child.pid)) == (128 + number, False)
    assert "past the limit" not in result.text


def test_check_works_out_no_huge_value_and_names_too_deep_a_template(project):
    templates(project, huge="{{ 'x' * 10**10 }}{{ 9 ** (9 ** 9) }}", deep="{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}")
    result = project.hitrun("check", "specs")
    assert result.code == 2
    assert result.stderr.startswith("specs/deep.c.j2:1:1: the template nests or calls itself too deeply")
