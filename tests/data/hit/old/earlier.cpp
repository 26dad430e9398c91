/* HIT_START
 * BUILD: %t %s ../report.cpp HCC_OPTIONS -DFINE=true EXCLUDE_HIP_PLATFORM nvcc
 * RUN: %t EXCLUDE_HIP_RUNTIME rocclr EXCLUDE_HIP_COMPILER hcc
 * RUN_NAMED: %t earlier-never EXCLUDE_HIP_PLATFORM hcc
 * HIT_END
 */
#include "report.h"

int main() { return report(FINE); }
