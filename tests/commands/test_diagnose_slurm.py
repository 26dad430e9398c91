"""`diagnose` over a fleet, node ids, and Slurm's hooks, against a real Slurm."""

import shlex
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness import ROOT, shell, wait_until
from hitrun.report.nodes import hostlist
from slurm_cluster import cluster

pytestmark = pytest.mark.xdist_group("slurm")

SOUND = "model: mi300x\ncount: 4\n"
WORKING = SOUND + "device: {health: {other_processes: 2, memory_used: 90GiB, temperature: 88, ecc_corrected: 500}}"
WORKING += "\ndevices: {3: {health: {pcie_width: 8}}}"  # This card is idle, and has narrowed its link.
SICK = SOUND + "devices: {2: {health: {ecc_uncorrected: 3}}}"
# Slurm calls this, and it calls the hook: as a health check only when a test asks for one.
WATCHER = """
here=${0%/*}
test -n "$SLURM_JOB_ID" || /bin/rm "$here/due-$SLURMD_NODENAME" || exit 0
export SLURM_CONF="$(/bin/cat "$here/conf")"
name=${SLURM_JOB_ID:-$SLURMD_NODENAME}
if test -e "$here/meet"; then
    : > "$here/meet/$name"
    until test "$(/bin/ls "$here/meet" | /usr/bin/wc -l)" = 2; do /bin/sleep 0.05; done
fi
"$here/hook" > "$here/said-$name"
code=$?
echo "$code $ROCR_VISIBLE_DEVICES" > "$here/done-$name"
exit $code
"""


@pytest.fixture(scope="module")
def slurm_variables():
    with cluster() as variables:
        yield variables


@pytest.fixture
def login(project, slurm_variables):
    project.env |= slurm_variables
    yield project
    if jobs := project.tool("squeue", "-h", "-o", "%i").stdout.split():
        project.tool("scancel", *jobs)
    wait_until(lambda: not project.tool("squeue", "-h").stdout)


@pytest.fixture
def hooked(project):
    """A cluster of the test's own, since a node is slow to come back from a drain."""
    watcher = script(project, "watcher", WATCHER)
    with cluster(f"Prolog={watcher}", f"HealthCheckProgram={watcher}", "HealthCheckInterval=1") as variables:
        project.env |= variables
        project.write("conf", variables["SLURM_CONF"])
        yield project


def state(login, node):
    return login.tool("sinfo", "-h", "-p", "main", "-n", node, "-o", "%T|%E").stdout.strip()


def script(login, name, text):
    path = login.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def on_fleet(login, *words, nodes="n[1-2]", **machines):
    """Each node simulates a machine of its own: sbatch is wrapped, to put that one's file in the job's script."""
    for node in ("login", "n1", "n2"):
        login.write(f"{node}.yaml", machines.get(node, SOUND))
    swap = 'for job; do :; done; sed -i "s/--sim login\\(.*--job-node \\(n.\\)\\)/--sim \\2\\1/" "$job"'
    script(login, "bin/sbatch", f'{swap}\nexec {shutil.which("sbatch")} "$@"')
    path = {"PATH": f"{login.path}/bin:{login.env['PATH']}"}
    result = login.hitrun(*words, *login.on_simulator("login.yaml"), "--slurm-nodes", nodes, env=path)
    result.ending = result.stdout.partition("\ngood nodes:")[2].splitlines()
    return result


def submit(login, *options, command="sleep 300"):
    return login.tool("sbatch", "--parsable", "--output=/dev/null", *options, "--wrap", command).stdout.strip()


def occupy(login, node):
    job = submit(login, "-w", node, "--gpus=1")
    wait_until(lambda: login.tool("squeue", "-h", "-j", job, "-o", "%T").stdout == "RUNNING\n")


NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["n", "gpu-", "r1n", "a.b"]),
    st.sampled_from(["", "0", "00"]),
    st.sampled_from(["", "1x"]) | st.sampled_from([0, 1, 2, 8, 9, 10, 11, 98, 99, 100, 101]),
)


@settings(max_examples=40)
@given(names=st.sets(NAMES, min_size=1, max_size=30))
@example(names={"n08", "n09", "n10", "n9", "n099", "n100", "n99"})
def test_slurm_reads_a_host_list_as_the_same_names(slurm_variables, names):
    command = [shutil.which("scontrol"), "show", "hostnames", hostlist(names)]
    assert sorted(subprocess.check_output(command, env=slurm_variables, text=True).split()) == sorted(names)


def test_a_host_list_is_short():
    assert hostlist(["gpu10", "gpu07", "gpu09", "gpu01", "login", "gpu02"]) == "gpu[01-02,07,09-10],login"


def test_a_fleet_ends_with_its_good_and_bad_nodes(login):
    result = on_fleet(login, "diagnose", nodes="n[1-3]", n2=SOUND + "faults: {corrupting: [1]}")
    good, bad, of_n2, of_n3, verdict = result.ending
    assert (result.code, good, bad) == (1, " n1", "bad nodes: n[2-3]"), result
    assert of_n2.startswith("  n2: 0000:08:00.0: a copy to the host changed data")
    assert of_n3.startswith("  n3: node n3 is down")
    assert verdict.startswith("hitrun: BAD: n2 (0000:08:00.0), n3; no fault found in n1. Not checked: arithmetic")
    assert "stands out" not in result.stdout
    assert len(result.report["run"]["hosts"][0]["inventory"]["devices"]) == 4


def test_a_sound_fleet_is_green_and_its_jobs_get_the_burn(login):
    login.spec(shell("t", "test $HITRUN_BURN_SECONDS = 7", tags=["burn"]))
    result = on_fleet(login, "diagnose", "specs", "-k", "a::t|masks", "--burn", "7")
    assert (result.code, result.ending[:2]) == (0, [" n[1-2]", "bad nodes:"]), result
    assert result.ending[2].startswith(
        "hitrun: NO FAULT FOUND in 8 devices on n[1-2]. Not checked: what the options leave out"
    )


def test_a_busy_node_is_neither_good_nor_bad(login):
    occupy(login, "n2")
    result = on_fleet(login, "diagnose", "--quick", "--node-wait", "1", nodes="n2")
    good, bad, undecided, reason, verdict = result.ending
    assert (result.code, good, bad, undecided) == (1, "", "bad nodes:", "undecided nodes: n2"), result
    assert reason.startswith("  n2: node n2 is busy: after 1 s")
    assert verdict.startswith("hitrun: UNDECIDED: n2")
    assert login.tool("squeue", "-h", "-o", "%j").stdout == "wrap\n"


def test_a_node_with_a_stray_process_is_undecided(login):
    result = on_fleet(login, "diagnose", "--quick", n2=SOUND + "devices: {1: {health: {other_processes: 1}}}")
    assert result.ending[:3] == [" n1", "bad nodes:", "undecided nodes: n2"], result
    assert result.ending[3] == "  n2: GPU 0000:08:00.0 is busy: other_processes is 1"


GONE = 'model: mi300x\ncount: 3\ndevices: {1: {pci: "0000:0b:00.0"}, 2: {pci: "0000:0e:00.0"}}'


def test_a_card_that_is_gone_is_named_by_the_address_that_other_nodes_have(login):
    result = on_fleet(login, "diagnose", "--quick", n1=GONE)
    assert (result.code, result.ending[2]) == (1, "  n1: 0000:08:00.0: lost, though the other nodes have it"), result
    table = result.stdout.partition("The nodes disagree on:\n")[2]
    assert "device at 0000:08:00.0" in table
    assert "device=3" not in table


def test_a_metric_that_stands_out_is_noted(login):
    metrics = {"m": {"pattern": "(\\d+)", "unit": "MB"}}
    figure = "test $SLURM_JOB_NODELIST = n1 && echo 100 || echo {{ other }}"
    login.spec(shell("t", figure, matrix={"other": [91, 89]}, expect={"metrics": metrics}))
    result = on_fleet(login, "specs")
    notes = ["n2 stands out: m of a::t[other=89] is 89 MB, and the fleet's is 100"]
    assert (result.code, result.report["run"]["notes"]) == (0, notes), result


def test_node_ids_select_and_quarantine(login):
    login.spec(shell("t", "true"), shell("u", "true", each="device"), shell("v", "true", matrix={"node": ["n1"]}))
    only = ("--only", "a::t[node=n2]", "--only", "a::u[device=1][node=n1]", "--only", "a::v[node=n1]")
    chosen = ["t[node=n2]", "u[device=1][node=n1]", "v[node=n1][node=n1]", "v[node=n1][node=n2]"]
    assert (result := on_fleet(login, "specs", *only)).statuses == dict.fromkeys(chosen, "passed"), result

    login.write("specs/hitrun.yaml", "quarantine: [{match: 'device=2\\]\\[node=n2', reason: loose}]")
    result = on_fleet(login, "specs", "-k", r"device=[12]\]\[node=n2\]$", nodes="n[2-3]")
    assert result.statuses == {"u[device=1][node=n2]": "passed", "u[device=2][node=n2]": "skipped"}, result
    assert on_fleet(login, "specs", "--only", "a::t[node=n7]").code == 2
    assert on_fleet(login, "specs", "-k", "node=n7").code == 2


def test_a_quarantined_node_needs_no_job(login):
    login.spec(shell("t", "true"))
    login.write("specs/hitrun.yaml", "quarantine: [{match: 'node=n3', reason: away for repair}]")
    result = on_fleet(login, "specs", nodes="n[2-3]")
    assert (result.code, result.statuses) == (0, {"t[node=n2]": "passed", "t[node=n3]": "skipped"}), result
    assert result.stdout.count("submitted job") == 1
    assert "warning" not in login.hitrun("check", "specs").stdout


def install_hook(login, hitrun=None, **machines):
    """The shipped script, with the three settings that a user gives it."""
    for node in ("n1", "n2"):
        login.write(f"{node}.yaml", machines.get(node, SOUND))
    login.write("node.yaml", login.hitrun("snapshot", *login.on_simulator()).stdout)
    python = f"PYTHONPATH={shlex.quote(str(ROOT / 'runner'))} exec {sys.executable}"
    script(login, "bin/hitrun", hitrun or f'HITRUN_LEASE_DIR={login.path}/leases {python} -m hitrun "$@"')
    text = (ROOT / "diagnose/slurm-hook").read_text()
    text = text.replace("export PATH=", f"export PATH={login.path}/bin:{login.env['PATH']}:")
    text = text.replace("/var/cache/hitrun", str(login.on_simulator()[-1]))
    text = text.replace('options="', f'options="--sim {login.path}/$SLURMD_NODENAME.yaml {login.path}/node.yaml ')
    login.write("hook", text).chmod(0o755)


def outcome(login, name):
    """The hook's exit code, and the mask that it was given."""
    done = login.path / f"done-{name}"
    return wait_until(lambda: done.exists() and done.read_text().split(), 120)


def health_check(login, node):
    (login.path / f"done-{node}").unlink(missing_ok=True)
    login.write(f"due-{node}", "")
    return outcome(login, node)[0]


def test_the_health_check_drains_a_sick_node_and_not_one_at_work(hooked):
    install_hook(hooked, n1=WORKING, n2=SICK)
    occupy(hooked, "n1")
    assert (health_check(hooked, "n1"), state(hooked, "n1")) == ("0", "mixed|none")
    assert (health_check(hooked, "n2"), state(hooked, "n2")) == (
        "1",
        "drained|hitrun: 0000:0b:00.0: ecc_uncorrected: expected 0, actual 3",
    )
    hooked.tool("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new fans", check=True)
    assert (health_check(hooked, "n2"), state(hooked, "n2")) == ("1", "drained|new fans")


def test_prologs_at_once_and_under_their_jobs_masks_pass(hooked):
    install_hook(hooked, n1=WORKING)
    (hooked.path / "meet").mkdir()
    jobs = [submit(hooked, "-w", "n1", "--gpus=2", command=f"touch {hooked.path}/ran-{n}") for n in (1, 2)]
    assert sorted(outcome(hooked, job) for job in jobs) == [["0", "0,1"], ["0", "2,3"]]
    assert [(hooked.path / f"said-{job}").read_text() for job in jobs] == ["", ""]
    wait_until(lambda: len(list(hooked.path.glob("ran-*"))) == 2)


def test_a_prolog_keeps_a_job_off_a_sick_node_and_its_reason_is_short(hooked):
    install_hook(hooked, n2=SOUND + "device: {health: {ecc_uncorrected: 3}}")
    job = submit(hooked, "-w", "n2", "--gpus=1", command=f"touch {hooked.path}/ran")
    assert outcome(hooked, job)[0] == "1"
    wait_until(lambda: state(hooked, "n2").startswith("drained"), 120)
    reason = state(hooked, "n2").partition("|")[2]
    assert (reason[:22], len(reason), (hooked.path / "ran").exists()) == ("hitrun: 0000:05:00.0: ", 120, False)


def test_a_hitrun_that_cannot_start_drains_nothing(hooked):
    install_hook(hooked, f"exec {sys.executable} -m no_such_module", n1=SICK)  # It exits with 1, as for a bad card.
    assert health_check(hooked, "n1") == "1"
    assert "could not check" in (hooked.path / "said-n1").read_text()
    assert outcome(hooked, submit(hooked, "-w", "n1", command=f"touch {hooked.path}/ran")) == ["0"]
    wait_until((hooked.path / "ran").exists)
    assert state(hooked, "n1").endswith("|none")
