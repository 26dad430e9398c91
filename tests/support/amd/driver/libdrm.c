// The few functions of libdrm that the runtime calls, so that no DRM ioctl is needed.
#include <amdgpu.h>
#include <amdgpu_drm.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

struct amdgpu_device {
  int minor;
  char name[64];
};

int drmOpenRender(int minor) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/dev/dri/renderD%d", minor);
  return open_device(path);
}

int amdgpu_device_initialize(int descriptor, uint32_t *major, uint32_t *minor, amdgpu_device_handle *device) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "/dev/dri/renderD%d", device_of(descriptor));
  FILE *file = fopen(path, "r");
  if (!file) return -1;
  *device = calloc(1, sizeof **device);
  (*device)->minor = device_of(descriptor);
  int fields = fscanf(file, "%*d %63[^\n]", (*device)->name);
  fclose(file);
  *major = 3;
  *minor = 57;
  return fields == 1 ? 0 : -1;
}

int amdgpu_device_deinitialize(amdgpu_device_handle device) {
  free(device);
  return 0;
}

// A new descriptor, since the caller closes the first.
int amdgpu_device_get_fd(amdgpu_device_handle device) { return drmOpenRender(device->minor); }

const char *amdgpu_get_marketing_name(amdgpu_device_handle device) { return device->name; }

int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info *info) {
  *info = (struct amdgpu_gpu_info){.family_id = AMDGPU_FAMILY_AI, .gpu_counter_freq = 100000};
  return 0;
}
