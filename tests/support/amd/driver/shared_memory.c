// Keeps the locks of AMD's libraries out of /dev/shm, where they would stay, and be shared with real users of a card.
#include <fcntl.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

static bool is_amds(const char *name) { return strstr(name, "hsakmt") || strstr(name, "rocm_smi"); }

static const char *file_for(const char *name, char *buffer) {
  snprintf(buffer, PATH_MAX, "%s/dev/shm/%s", tree_root(), name);
  return buffer;
}

int shm_open(const char *name, int flags, mode_t mode) {
  char path[PATH_MAX];
  return is_amds(name) ? open(file_for(name, path), flags | O_CLOEXEC, mode) : NEXT(shm_open)(name, flags, mode);
}

int shm_unlink(const char *name) {
  char path[PATH_MAX];
  return is_amds(name) ? unlink(file_for(name, path)) : NEXT(shm_unlink)(name);
}

// AMD's semaphore guards performance counters, which no test uses, so each process may have its own.
sem_t *sem_open(const char *name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  unsigned value = flags & O_CREAT ? va_arg(rest, unsigned) : 1;
  va_end(rest);

  if (!is_amds(name)) return NEXT(sem_open)(name, flags, mode, value);
  sem_t *semaphore = malloc(sizeof *semaphore);
  sem_init(semaphore, 0, value);
  return semaphore;
}

int sem_unlink(const char *name) { return is_amds(name) ? 0 : NEXT(sem_unlink)(name); }
