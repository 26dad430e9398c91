"""A user's template has limits on size, and can be stopped."""

import signal

import psutil

from harness import wait_until

ENDLESS = "{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}"


def templates(project, **texts):
    for name, text in texts.items():
        project.write(f"specs/{name}.c.j2", f"// The first line.\n{text}\n")
    build = {name: {"template": f"{name}.c.j2", "compiler": "cc"} for name in texts}
    project.spec(*({"name": name, "run": name} for name in texts), build=build)


def test_each_limit_is_an_error_with_its_place_and_costs_no_other_test(project):
    templates(
        project,
        memory="{{ 'x' * 10**10 }}",
        output="{% for i in range(100000) %}{{ 'x' * 1000 }}{% endfor %}",
        depth="{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        good="int main(void) { return {{ 2**3 * 2 - 16 }}; }",
    )
    result = project.run()
    assert result.statuses.pop("good") == "passed"
    limits = {"memory": "16 MiB", "output": "16 MiB of output", "depth": "too deeply"}
    for name, limit in limits.items():
        case = result.cases[name]
        assert case["status"] == "error"
        assert f"specs/{name}.c.j2:2: " in case["message"]
        assert limit in case["message"]


def test_a_signal_stops_an_endless_template(project):
    templates(project, slow=ENDLESS)
    process = project.start("build", "specs", *project.on_simulator())
    wait_until(lambda: psutil.Process(process.pid).cpu_times().user > 2)
    process.terminate()
    assert project.finish(process).code == 128 + signal.SIGTERM


def test_check_works_out_no_huge_value_and_names_too_deep_a_template(project):
    templates(project, huge="{{ 'x' * 10**10 }}{{ 9 ** (9 ** 9) }}", deep="{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}")
    result = project.hitrun("check", "specs")
    assert result.code == 2
    assert result.stderr.startswith("specs/deep.c.j2:1:1: the template nests or calls itself too deeply")
