// For test programs that hitrun builds: the HIP API on either vendor, checks, skips and ranks. C++11.
#ifndef HITRUN_H
#define HITRUN_H

#if defined(HITRUN_BARE_CUDA)
#include <hip_on_cuda.h>
#elif defined(__HIP__) || defined(__CUDACC__)
#include <hip/hip_runtime.h>
#else
#include <hip/hip_runtime_api.h>
#endif

#include <cstdio>
#include <cstdlib>
#include <initializer_list>

// What a program printed before it hung or crashed is what explains that, and a buffer would die with it.
#ifndef HITRUN_KEEP_BUFFERING
#include <iostream>

namespace hitrun {
namespace detail {

inline bool is_one_of_several_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(name);
    if (text && *text) return std::atoi(text) > 1;
  }
  return false;
}

struct PromptOutput {
  PromptOutput() {
    static bool done = false;  // One for all translation units.
    if (done) return;
    done = true;
    if (is_one_of_several_ranks()) {
      // Ranks share one output, in which pieces of their lines would mix.
      static char line[BUFSIZ];
      std::fflush(stdout);
      std::setvbuf(stdout, line, _IOLBF, sizeof line);
      return;
    }
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    // After sync_with_stdio(false) these have buffers of their own.
    std::cout.setf(std::ios::unitbuf);
    std::clog.setf(std::ios::unitbuf);
  }
};

static PromptOutput prompt_output;

}  // namespace detail
}  // namespace hitrun
#endif

namespace hitrun {

constexpr int kSkipExitCode = 77;

// Only the low 8 bits of an exit code survive, and a failure must never read as a pass or a skip.
inline int exit_code(hipError_t error) {
  const int code = static_cast<int>(error) & 0xff;
  if (error == hipSuccess) return 0;
  return code == 0 || code == kSkipExitCode || code == 127 ? 255 : code;
}

inline void check(hipError_t error, const char* call, const char* file, int line) {
  if (error == hipSuccess) return;
  std::fprintf(stderr, "%s:%d: %s returned %s (%d)\n", file, line, call, hipGetErrorName(error),
               static_cast<int>(error));
  std::exit(exit_code(error));
}

inline void require(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: %s is false\n", file, line, condition);
  std::exit(1);
}

[[noreturn]] inline void skip(const char* reason) {
  std::printf("SKIP: %s\n", reason);
  std::exit(kSkipExitCode);
}

// This process's rank on its host, or -1 when no launcher started it.
inline int local_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    const char* text = std::getenv(name);
    if (text && *text) return std::atoi(text);
  }
  return -1;
}

}  // namespace hitrun

#define HITRUN_CHECK(...) ::hitrun::check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define HITRUN_REQUIRE(...) ::hitrun::require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define HITRUN_SKIP(reason) ::hitrun::skip(reason)

// Catch2 and glog have a CHECK of their own.
#if !defined(CHECK) && !defined(HITRUN_NO_SHORT_NAMES)
#define CHECK(...) ::hitrun::check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#endif

namespace hitrun {

// Selects this rank's device and returns its ordinal. The modulo serves launchers that show each rank one device.
inline int take_rank_device() {
  int count = 0;
  HITRUN_CHECK(hipGetDeviceCount(&count));
  const int device = local_rank() < 0 ? 0 : local_rank() % count;
  HITRUN_CHECK(hipSetDevice(device));
  return device;
}

}  // namespace hitrun

#endif
