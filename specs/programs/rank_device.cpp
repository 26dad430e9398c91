// Takes the device that goes with this process's local rank, and says which that is.
#include <hitrun.h>

int main() {
  const int taken = hitrun::take_rank_device();
  int current = -1, count = 0;
  CHECK(hipGetDevice(&current));
  CHECK(hipGetDeviceCount(&count));
  HITRUN_REQUIRE(current == taken);
  std::printf("local rank %d has device %d of %d\n", hitrun::local_rank(), current, count);
}
