/* HIT_START
 * BUILD_CMD: verdicts.o %cc -c %S/%s -o %T/verdicts.o EXCLUDE_HIP_LIB_TYPE static
 * BUILD_CMD: link %cc %T/verdicts.o -o %T/%t_amd DEPENDS verdicts.o EXCLUDE_HIP_PLATFORM nvidia
 * BUILD_CMD: link %cc %T/verdicts.o -o %T/%t_nvidia DEPENDS verdicts.o EXCLUDE_HIP_PLATFORM amd
 * TEST: %t_amd 3 EXCLUDE_HIP_PLATFORM nvidia
 * TEST: %t_amd 127 EXCLUDE_HIP_RUNTIME cuda
 * TEST: %t_nvidia 0 EXCLUDE_HIP_RUNTIME rocclr EXCLUDE_HIP_COMPILER clang
 * HIT_END
 */
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  puts("PASSED");
  return atoi(argv[argc - 1]);
}
