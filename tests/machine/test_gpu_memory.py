"""The memory that the simulator's processes share, and what a run learns of each case's use of it."""

import pytest

GIB = 1 << 30
CONTEXT = GIB // 2
# Does what its arguments say, in turn. A number is so many GiB to allocate, and `!words` runs a child with those.
USER = r"""
#include <hitrun.h>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
int main(int, char** words) {
  const std::string self = *words;
  void* memory = nullptr;
  size_t available = 0, total = 0;
  int count = 0;
  while (*++words) {
    const std::string word = *words;
    if (word == "count") hipGetDeviceCount(&count);
    else if (word == "free") hipFree(memory);
    else if (word == "second") hipSetDevice(1);
    else if (word == "kill") raise(SIGKILL);
    else if (word == "info") hipMemGetInfo(&available, &total), printf("used=%zu\n", (total - available) >> 30);
    else if (word[0] == '!') system(("setsid -w " + self + " " + word.substr(1)).c_str());
    else printf("%s=%d\n", *words, hipMalloc(&memory, std::stoull(word) << 30));
    fflush(stdout);
  }
}
"""


def user(name, *words, **keys):
    return {"name": name, "run": ["user", *map(str, words)], **keys}


def run(project, *tests, sim="mi300x:2", words=()):
    project.write("specs/user.cpp", USER)
    project.spec(*tests, build={"user": {"sources": ["user.cpp"], "host_only": True}})
    return project.run(*words, "-j", "1", sim=sim)


@pytest.mark.parametrize("sim", ["mi300x:2", "h200:2"])
def test_live_processes_share_each_cards_memory(project, sim):
    result = run(
        project,
        user("full", 100, "!info 101 free", "free", "!102", gpus=2),
        user("other card", 100, "!second 101", gpus=2),
        user("killed", "!100 kill", 101),
        sim=sim,
    )
    said = {name: " ".join(case["stdout"].split()) for name, case in result.cases.items()}
    assert said == {
        "full": f"100=0 used={101 if 'h200' in sim else 100} 101=2 102=0",
        "other card": "100=0 101=0",
        "killed": "100=0 101=0",
    }
