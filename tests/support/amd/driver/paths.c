// Sends the driver's paths into the tree, so that the machine's own cards are never reached.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver.h"

static const char *const DRIVER_PATHS[] = {
    "/dev/kfd",           "/dev/dri",         "/sys/bus/pci",
    "/sys/class/drm",     "/sys/class/hwmon", "/sys/class/kfd",
    "/sys/module/amdgpu", "/sys/devices/pci", "/sys/devices/platform/amdgpu_xcp",
    "/sys/devices/virtual/kfd",
};

// Another library's constructor may call us before ours has run, so this fills itself on first use too.
const char *tree_root(void) {
  static char root[PATH_MAX];
  Dl_info library;
  if (!root[0] && dladdr(root, &library)) {
    memcpy(root, library.dli_fname, strrchr(library.dli_fname, '/') - library.dli_fname);
  }
  return root;
}

__attribute__((constructor)) static void find_root_before_threads_start(void) { tree_root(); }

const char *in_tree(const char *path, char *buffer) {
  for (size_t index = 0; path && index < sizeof DRIVER_PATHS / sizeof *DRIVER_PATHS; index++) {
    if (strncmp(path, DRIVER_PATHS[index], strlen(DRIVER_PATHS[index])) == 0) {
      snprintf(buffer, PATH_MAX, "%s%s", tree_root(), path);
      return buffer;
    }
  }
  return path;
}

static int open_path(int folder, const char *path, int flags, mode_t mode) {
  return device_at(path) ? open_device(path) : NEXT(openat)(folder, IN_TREE(path), flags, mode);
}

int openat(int folder, const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_path(folder, path, flags, mode);
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_path(AT_FDCWD, path, flags, mode);
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
int openat64(int folder, const char *path, int flags, ...) __attribute__((alias("openat")));
// What _FORTIFY_SOURCE calls in place of open.
int __open_2(const char *path, int flags) { return open(path, flags); }
int __open64_2(const char *path, int flags) { return open(path, flags); }

int access(const char *path, int mode) {
  int refusal = device_at(path) && mode != F_OK ? device_refusal(path) : 0;
  if (refusal) {
    errno = refusal;
    return -1;
  }
  return NEXT(access)(IN_TREE(path), mode);
}

FILE *fopen(const char *path, const char *mode) { return NEXT(fopen)(IN_TREE(path), mode); }
FILE *fopen64(const char *path, const char *mode) { return NEXT(fopen64)(IN_TREE(path), mode); }
DIR *opendir(const char *path) { return NEXT(opendir)(IN_TREE(path)); }
ssize_t readlink(const char *path, char *target, size_t size) { return NEXT(readlink)(IN_TREE(path), target, size); }
int stat(const char *path, struct stat *status) { return NEXT(stat)(IN_TREE(path), status); }
int stat64(const char *path, struct stat64 *status) { return NEXT(stat64)(IN_TREE(path), status); }
int lstat(const char *path, struct stat *status) { return NEXT(lstat)(IN_TREE(path), status); }
int lstat64(const char *path, struct stat64 *status) { return NEXT(lstat64)(IN_TREE(path), status); }

// What programs call that were built for a glibc before 2.33, as conda-forge's are.
int __xstat(int version, const char *path, struct stat *status) { return stat(path, status); }
int __xstat64(int version, const char *path, struct stat64 *status) { return stat64(path, status); }
int __lxstat(int version, const char *path, struct stat *status) { return lstat(path, status); }
int __lxstat64(int version, const char *path, struct stat64 *status) { return lstat64(path, status); }
