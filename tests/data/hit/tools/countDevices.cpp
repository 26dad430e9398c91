/* HIT_START
 * BUILD: %t %s
 * HIT_END
 */
#include <hip/hip_runtime_api.h>

#include <cstdio>

int main() {
  int count = 0;
  if (hipGetDeviceCount(&count) == hipSuccess) std::printf("%d\n", count);
}
