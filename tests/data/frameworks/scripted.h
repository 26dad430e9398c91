// Cases from the file $SCRIPT, whose lines are `S.NAME ACTION`. Each run of one adds a line to $SCRIPT.trace.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

namespace scripted {

inline const std::vector<std::pair<std::string, std::string>>& lines() {
  static std::vector<std::pair<std::string, std::string>> read;
  if (read.empty() && getenv("SCRIPT")) {
    std::ifstream file(getenv("SCRIPT"));
    for (std::string name, action; file >> name >> action;) read.emplace_back(name, action);
  }
  return read;
}

// If it `counts`: how often this case has run, with this time.
inline int note_run(const std::string& name, bool counts) {
  const std::string path = std::string(getenv("SCRIPT")) + ".trace";
  const char* devices = getenv("ROCR_VISIBLE_DEVICES");
  std::ofstream(path, std::ios::app) << getpid() << " " << name << " " << (devices ? devices : "-") << "\n";
  std::ifstream file(path);
  if (!counts) return 0;
  int runs = 0;
  for (std::string pid, other, mask; file >> pid >> other >> mask;) runs += other == name;
  return runs;
}

inline bool is_spoilt = false;  // For a tear-down to find.

// Gives "pass", "fail" or "skip", if it returns.
inline std::string act(const std::string& name) {
  static bool is_broken = false, is_untidy = false;
  static int halves = 0;
  std::string action;
  for (auto& line : lines()) action = line.first == name ? line.second : action;
  const int runs = note_run(name, action.find("once") != std::string::npos || action == "second");
  printf("out %s\n", name.c_str());
  fprintf(stderr, "err %s\n", name.c_str());
  if (action == "crash") abort();
  if (action == "exit") exit(0);
  if (action == "skip-and-exit") puts("HIP_SKIP_THIS_TEST"), exit(0);
  if (action == "crash-once" && runs == 1) abort();
  if (action == "leak-once" && runs == 1) atexit([] { fflush(stdout), _exit(23); });
  if (action == "hang") pause();
  if (action == "slow") usleep(400000);
  if (action == "complain") puts("ERROR");
  if (action == "untidy") is_untidy = true;
  if (action == "break") is_broken = true;
  if (action == "leak" || (action == "half" && ++halves == 2)) atexit([] { fflush(stdout), _exit(23); });
  if (action == "asan") atexit([] { fputs("ERROR: LeakSanitizer\n", stderr), fflush(stdout), _exit(1); });
  if (action == "spoil") is_spoilt = true;
  if (action == "hang-at-exit") atexit([] { fflush(stdout), pause(); });
  if (action == "complain-at-exit") atexit([] { puts("ERROR"); });
  const bool comes_and_goes = (action == "once" && runs == 1) || (action == "second" && runs == 2);
  if (action == "fail" || is_broken || (action == "touchy" && is_untidy) || comes_and_goes) return "fail";
  if (action == "shy") return is_untidy ? "skip" : "fail";
  return action == "skip" ? "skip" : "pass";
}

}  // namespace scripted
