#include "report.h"

#include <cstdio>

int report(bool fine) {
  std::puts(fine ? "PASSED" : "went wrong");
  return !fine;
}
