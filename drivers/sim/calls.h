// What the simulator's calls share. They are written with HIP's names, which hitrun.h maps to CUDA's on NVIDIA.
#pragma once
#define HITRUN_KEEP_BUFFERING  // A runtime leaves its program's streams alone.
#include <hitrun.h>

#include "machine.h"

namespace sim {

inline hipError_t fail(int error) { return static_cast<hipError_t>(remember(error)); }

int& current_device();

// Frees what hipDeviceReset frees on AMD.
void free_memory_of(int device);

// Makes this process's context on the device, unless it has one.
hipError_t make_context(int device);

}  // namespace sim

// Every call first refuses a process with no devices, then a null pointer, then a bad ordinal.
#define SIM_ENTER(arguments_valid, device)                                                  \
  do {                                                                                      \
    sim::begin_call();                                                                      \
    if (const int error = sim::machine().visible.error) return sim::fail(error);            \
    if (!(arguments_valid)) return sim::fail(sim::kInvalidValue);                           \
    if (const int error = sim::machine().refuses(device)) return sim::fail(error);          \
  } while (false)

// For the calls that need a context on the current device.
#define SIM_NEED_CONTEXT()                                                                  \
  do {                                                                                      \
    if (const hipError_t error = sim::make_context(sim::current_device())) return error;    \
  } while (false)

// Some of AMD's calls look at the ordinal before the pointer.
#define SIM_ENTER_DEVICE_FIRST(arguments_valid, device) \
  do {                                                  \
    SIM_ENTER(true, device);                            \
    SIM_ENTER(arguments_valid, device);                 \
  } while (false)
