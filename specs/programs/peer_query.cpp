// Clears the masks, sets the platform's own to the argument if there is one, and exits with a peer query's error.
#include <hitrun.h>

#include <string>

#ifdef __HIP_PLATFORM_NVIDIA__
// CUDA has one mask, and it may be all that keeps this process to the run's devices. So an ordinal counts within it,
// and a run that has part of the machine keeps its mask when there is no other to set.
void set_mask(const char* wanted) {
  const char* given = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!wanted) return;
  std::string mask;
  for (char* rest = const_cast<char*>(wanted); *rest; rest += *rest == ',') {
    const long ordinal = std::strtol(rest, &rest, 10);
    std::string entry = std::to_string(ordinal);
    if (given && ordinal >= 0) {
      std::string names = std::string(given) + ",";
      for (long skipped = 0; skipped < ordinal; ++skipped) names.erase(0, names.find(',') + 1);
      entry = names.empty() ? "-1" : names.substr(0, names.find(','));
    }
    mask += (mask.empty() ? "" : ",") + entry;
  }
  setenv("CUDA_VISIBLE_DEVICES", mask.c_str(), 1);
}
#else
// ROCr's mask stays: hitrun keeps a test to the run's devices with it.
void set_mask(const char* wanted) {
  unsetenv("HIP_VISIBLE_DEVICES");
  unsetenv("CUDA_VISIBLE_DEVICES");
  if (wanted) setenv("HIP_VISIBLE_DEVICES", wanted, 1);
}
#endif

int main(int argc, char** argv) {
  set_mask(argc > 1 ? argv[1] : nullptr);
  int value = 0;
  const hipError_t error = hipDeviceGetP2PAttribute(&value, hipDevP2PAttrAccessSupported, 0, 1);
  std::printf("%s\n", hipGetErrorName(error));
  return hitrun::exit_code(error);
}
