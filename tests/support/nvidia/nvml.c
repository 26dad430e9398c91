// A stand-in for libnvidia-ml.so.1. It answers from the files under $NV_STAND_IN, where each device has a folder,
// named by its number. A file holds the answer, or "error N", "hang" or "crash". A missing one is "not supported".
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, GPU_IS_LOST = 15 };
enum { SYSTEM = -1, MOST = 8, XID_EVENT = 8, TEXT = 512 };
typedef unsigned long long Count;
typedef const int *Device;
typedef struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } Pci;
typedef struct { unsigned version; Count total, reserved, free, used; } Memory;
typedef struct { unsigned version, sensor, celsius; } Temperature;
typedef struct { unsigned pid; Count memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { Device device; Count type, data; unsigned gpu_instance, compute_instance; } Event;

static const int devices[MOST] = {0, 1, 2, 3, 4, 5, 6, 7};
static int is_registered[MOST];
static __thread int reads_health;  // Another thread only follows the memory.

static char *path_of(char *path, int device, const char *name) {
  if (device == SYSTEM) snprintf(path, 4096, "%s/%s", getenv("NV_STAND_IN"), name);
  else snprintf(path, 4096, "%s/%d/%s", getenv("NV_STAND_IN"), device, name);
  return path;
}

// Tests wait for these files, to know how far the reader has come.
static void note(int device, const char *name) {
  char path[4096];
  FILE *file = fopen(path_of(path, device, name), "a");
  fprintf(file, "%d\n", getpid());
  fclose(file);
}

static int text(int device, const char *name, char *said) {
  char path[4096];
  FILE *file = fopen(path_of(path, device, name), "r");
  if (!file) return NOT_SUPPORTED;
  said[fread(said, 1, TEXT - 1, file)] = 0;
  fclose(file);
  if (!strncmp(said, "crash", 5)) abort();
  if (!strncmp(said, "hang", 4)) {
    note(SYSTEM, "hanging");
    for (;;) pause();
  }
  return strncmp(said, "error", 5) ? OK : atoi(said + 5);
}

static int wide(int device, const char *name, Count *value) {
  char said[TEXT];
  int error = text(device, name, said);
  if (!error) *value = strtoull(said, 0, 0);
  return error;
}

static int narrow(int device, const char *name, unsigned *value) {
  Count count = 0;
  int error = wide(device, name, &count);
  *value = count;
  return error;
}

static int find(const char *name, const char *wanted, Device *found) {
  char said[TEXT];
  for (int device = 0; device < MOST; ++device)
    if (!text(device, name, said) && !strcasecmp(said, wanted)) {
      *found = &devices[device];
      return text(device, "handle", said);
    }
  return NOT_FOUND;
}

int nvmlInitWithFlags(unsigned flags) {
  note(SYSTEM, "callers");
  return narrow(SYSTEM, "init", &flags);
}
const char *nvmlErrorString(int error) { return "another error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { return narrow(SYSTEM, "count", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
  *device = &devices[index];
  return narrow(index, "handle", &index);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, Device *device) {
  unsigned unused;
  for (int other = 0; other < MOST; ++other)  // As nvml.h says, any lost GPU spoils the search.
    if (narrow(other, "handle", &unused) == GPU_IS_LOST) return GPU_IS_LOST;
  return find("uuid", uuid, device);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, Device *device) { return find("pci", address, device); }
int nvmlDeviceGetUUID(Device device, char *uuid, unsigned size) { return text(*device, "uuid", uuid); }

int nvmlDeviceGetPciInfo_v3(Device device, Pci *pci) {
  strcpy(pci->bus_id, "0000");
  return text(*device, "pci", pci->bus_id + 4);
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Device instance, Device *card) {
  unsigned parent;
  int error = narrow(*instance, "parent", &parent);
  *card = &devices[parent];
  return error;
}

int nvmlDeviceGetMigMode(Device device, unsigned *now, unsigned *next) { return narrow(*device, "mig", now); }

int nvmlDeviceGetTotalEccErrors(Device device, int is_uncorrected, int is_lifelong, Count *count) {
  return is_lifelong ? NOT_SUPPORTED : wide(*device, is_uncorrected ? "uncorrected" : "corrected", count);
}

int nvmlDeviceGetRemappedRows(Device device, unsigned *corrected, unsigned *other, unsigned *pending, unsigned *failed) {
  *corrected = *other = 5;
  narrow(*device, "remap_failed", failed);
  return narrow(*device, "remap_pending", pending);
}

int nvmlDeviceGetRetiredPagesPendingStatus(Device device, unsigned *out) { return narrow(*device, "retiring", out); }
int nvmlDeviceGetCurrPcieLinkWidth(Device device, unsigned *out) { return narrow(*device, "width", out); }
int nvmlDeviceGetMaxPcieLinkWidth(Device device, unsigned *out) { return narrow(*device, "max_width", out); }
int nvmlDeviceGetPcieReplayCounter(Device device, unsigned *out) { return narrow(*device, "replays", out); }
int nvmlDeviceGetTemperatureV(Device device, Temperature *out) {
  reads_health = 1;
  return out->version == (sizeof *out | 1 << 24) && !out->sensor ? narrow(*device, "celsius", &out->celsius) : NOT_SUPPORTED;
}
int nvmlDeviceGetTemperature(Device device, int sensor, unsigned *out) { return narrow(*device, "old_celsius", out); }
int nvmlDeviceGetCurrentClocksEventReasons(Device device, Count *out) { return wide(*device, "reasons", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(Device device, Count *out) { return wide(*device, "old_reasons", out); }

int nvmlDeviceGetMemoryInfo_v2(Device device, Memory *memory) {
  memory->reserved = 480 << 20;
  return memory->version == (sizeof(Memory) | 2 << 24) ? wide(*device, "used", &memory->used) : NOT_SUPPORTED;
}

// The file `processes` has a word for each: its id, or ID:BYTES.
int nvmlDeviceGetComputeRunningProcesses_v3(Device device, unsigned *count, Process *processes) {
  char said[TEXT], *rest = said;
  int error = text(*device, "processes", said);
  unsigned room = *count;
  *count = 0;
  for (unsigned pid; !error && (pid = strtoul(rest, &rest, 10)); ++*count) {
    const Count memory = *rest == ':' ? strtoull(rest + 1, &rest, 10) : 1 << 20;
    if (*count < room) processes[*count] = (Process){pid, memory, -1u, -1u};
  }
  note(*device, reads_health ? "was_read" : "was_sampled");  // This is the last of a device's readings.
  return error ? error : *count > room ? INSUFFICIENT_SIZE : OK;
}

int nvmlEventSetCreate(const void **set) {
  *set = devices;
  return OK;
}

int nvmlDeviceRegisterEvents(Device device, Count types, void *set) {
  is_registered[*device] = types & XID_EVENT;
  return OK;
}

// The file `xid` is an event. It goes at the next wait, by when the caller has dealt with it.
int nvmlEventSetWait_v2(void *set, Event *event, unsigned milliseconds) {
  static int last = SYSTEM;
  char path[4096];
  if (last != SYSTEM) unlink(path_of(path, last, "xid"));
  last = SYSTEM;
  for (int device = 0; device < MOST; ++device) {
    Count number = 0;
    if (is_registered[device] && !wide(device, "xid", &number) && number) {
      *event = (Event){&devices[last = device], XID_EVENT, number, -1u, -1u};
      return OK;
    }
  }
  usleep(10000);
  return TIMEOUT;
}
