// Descriptors for /dev/kfd and the render nodes. Each is an empty file in memory, of which we note the device.
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum { MAX_DESCRIPTORS = 4096 };
static _Atomic int devices[MAX_DESCRIPTORS];

int device_at(const char *path) {
  int minor;
  if (path && strcmp(path, "/dev/kfd") == 0) return KFD;
  return path && sscanf(path, "/dev/dri/renderD%d", &minor) == 1 ? minor : NO_DEVICE;
}

int device_of(int descriptor) {
  return descriptor >= 0 && descriptor < MAX_DESCRIPTORS ? devices[descriptor] : NO_DEVICE;
}

// A device's file in the tree holds the errno with which to refuse it, or 0. File modes would not stop root.
int device_refusal(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file) return ENOENT;
  int refusal;
  if (fscanf(file, "%d", &refusal) != 1) refusal = EIO;
  fclose(file);
  return refusal;
}

int open_device(const char *path) {
  int refusal = device_refusal(path);
  if (refusal) {
    errno = refusal;
    return -1;
  }
  int descriptor = memfd_create("amd-stand-in", MFD_CLOEXEC);
  if (descriptor >= 0 && descriptor < MAX_DESCRIPTORS) devices[descriptor] = device_at(path);
  return descriptor;
}

int close(int descriptor) {
  if (device_of(descriptor)) devices[descriptor] = NO_DEVICE;
  return NEXT(close)(descriptor);
}

// A card's memory is address space that costs nothing until it is written.
void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  if (!device_of(descriptor)) return NEXT(mmap)(address, size, protection, flags, descriptor, offset);
  flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  return NEXT(mmap)(address, size, protection, flags, -1, 0);
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

int ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *args = va_arg(rest, void *);
  va_end(rest);

  int device = device_of(descriptor);
  if (!device) return NEXT(ioctl)(descriptor, request, args);
  int error = device == KFD ? kfd_ioctl(request, args) : EINVAL;
  if (!error) return 0;
  errno = error;
  return -1;
}
