/* HIT_START
 * BUILD: %t %s report.cpp NVCC_OPTIONS -std=c++17
 * TEST: %t
 * HIT_END
 */
#include <cstdio>

#include "report.h"

int main() {
  int devices = 0;
  FILE* sibling = popen("./directed_tests/tools/countDevices", "r");
  return report(std::fscanf(sibling, "%d", &devices) == 1 && devices == 4);
}
