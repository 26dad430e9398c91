// What the ioctls must know of the tree's nodes.
#include <inttypes.h>
#include <stdio.h>

#include "driver.h"

static bool read_number(int node, const char *name, const char *format, uint64_t *number) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/sys/class/kfd/kfd/topology/nodes/%d/%s", node, name);
  FILE *file = fopen(path, "r");
  if (!file) return false;
  bool found = fscanf(file, format, number) == 1;
  fclose(file);
  return found;
}

int node_count(void) {
  int count = 0;
  uint64_t id;
  while (read_number(count, "gpu_id", "%" SCNu64, &id)) count++;
  return count;
}

// 0 for a CPU.
uint32_t gpu_id_of(int node) {
  uint64_t id = 0;
  read_number(node, "gpu_id", "%" SCNu64, &id);
  return id;
}

uint64_t memory_of(uint32_t gpu_id) {
  uint64_t size = 0;
  for (int node = node_count() - 1; node >= 0; node--) {
    if (gpu_id_of(node) != gpu_id) continue;
    read_number(node, "mem_banks/0/properties", "heap_type %*d size_in_bytes %" SCNu64, &size);
  }
  return size;
}
