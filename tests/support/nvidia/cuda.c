// A stand-in for libcuda.so.1 with two devices. A test sets its variables through ctypes.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOT_INITIALIZED 3
// By context: one primary context for each device, and one that the program has made itself.
int started, active[3], lasting_error[3], one_time_error, hangs, retained;
long current;  // A context's handle is its number plus 1.
static long below;

int cuInit(unsigned flags) {
  started = !getenv("CUDA_STAND_IN_ERROR");
  return started ? 0 : atoi(getenv("CUDA_STAND_IN_ERROR"));
}
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetCount(int* count) { return started ? *count = 2, 0 : NOT_INITIALIZED; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int size, int device) { return snprintf(name, size, "Stand-in"), 0; }
int cuDeviceGetPCIBusId(char* id, int size, int device) { return snprintf(id, size, "0000:%02X:00.0", 10 + device), 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, 0xa0 + device, 16), 0; }
int cuDeviceTotalMem_v2(size_t* size, int device) { return *size = 80ul << 30, 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return *value = attribute == 75 ? 9 : attribute == 16 ? 132 : 0, 0;
}
int cuCtxGetCurrent(long* context) { return *context = current, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) { return *is_active = active[device], 0; }
int cuDevicePrimaryCtxRetain(long* context, int device) {
  return ++retained, active[device] = 1, *context = device + 1, 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { return --retained, 0; }
int cuCtxPushCurrent_v2(long context) { return below = current, current = context, 0; }
int cuCtxPopCurrent_v2(long* context) { return *context = current, current = below, 0; }
int cuGetErrorName(int error, const char** name) {
  *name = error == 700 ? "CUDA_ERROR_ILLEGAL_ADDRESS" : error == 710 ? "CUDA_ERROR_ASSERT" : NULL;
  return !*name;
}
int cuCtxSynchronize(void) {
  while (hangs) pause();
  int error = one_time_error ? one_time_error : lasting_error[current - 1];
  one_time_error = 0;
  return error;
}
