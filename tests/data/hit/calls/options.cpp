/* HIT_START
 * BUILD: %t %s ../report.cpp HIPCC_OPTIONS -DSHARED=1 CLANG_OPTIONS -DOWN=1 NVCC_OPTIONS -DOWN=2 LINK_OPTIONS m
 * TEST: %t --mode 010
 * // A comment.
 * TEST: %t --mode   010  -N 4M EXCLUDE_HIP_PLATFORM nvidia
 * TEST_NAMED: %t options-named --mode 010 0x42
 * ZZZTEST: %t --spoiled
 * HIT_END
 */
#include <cstring>

#include "report.h"

int main(int argc, char** argv) { return report(SHARED + OWN == 2 && argc > 2 && !std::strcmp(argv[2], "010")); }
