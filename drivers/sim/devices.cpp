// The device-management calls.
#include <strings.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <mutex>
#include <set>

#include "calls.h"

using sim::fail;
using sim::machine;

namespace {

thread_local int last_error = 0;
constexpr unsigned int kScheduleMask = 0x7;
std::mutex peers_mutex;
std::set<std::pair<int, int>> enabled_peers;

unsigned int& device_flags() {
  static unsigned int cuda_flags = 0;
  static std::vector<unsigned int> amd_flags(sim::kMaxDevices, hipDeviceScheduleSpin);
  return machine().amd ? amd_flags[sim::current_device()] : cuda_flags;
}

// AMD compares the four numbers, however they are written.
bool is_same_address(const char* one, const char* other) {
  if (!machine().amd) return strcasecmp(one, other) == 0;
  const auto numbers = [](const char* text) {
    std::array<unsigned int, 4> parts;
    parts.fill(UINT_MAX);
    std::sscanf(text, "%x:%2x:%2x.%1x", &parts[0], &parts[1], &parts[2], &parts[3]);
    return parts;
  };
  return numbers(one) == numbers(other);
}

const int* link(int src, int dst, int attribute) {
  const auto& links = machine().at(src).links;
  const auto found = links.find({machine().visible.physical[dst], attribute});
  return found == links.end() ? nullptr : &found->second;
}

bool reaches(int src, int dst) {
  const int* access = link(src, dst, hipDevP2PAttrAccessSupported);
  return access && *access;
}

hipError_t report_version(int* out, int version) {
  sim::begin_call();
  if (!out) return fail(hipErrorInvalidValue);
  *out = version;
  return hipSuccess;
}

}  // namespace

int sim::remember(int error) { return last_error = error; }

void sim::begin_call() {
  if (machine().amd && machine().hip_release() < 700) last_error = 0;
}

int& sim::current_device() {
  thread_local int device = 0;
  return device;
}

hipError_t hipPeekAtLastError() {
  if (machine().amd && machine().visible.error) return fail(machine().visible.error);
  return static_cast<hipError_t>(last_error);
}

hipError_t hipGetLastError() {
  const hipError_t error = hipPeekAtLastError();
  last_error = 0;
  return error;
}

hipError_t hipRuntimeGetVersion(int* version) { return report_version(version, machine().runtime); }

hipError_t hipDriverGetVersion(int* version) { return report_version(version, machine().driver); }

hipError_t hipGetDeviceCount(int* count) {
  if (!count) return fail(hipErrorInvalidValue);
  // With no device AMD writes 0, and CUDA writes nothing.
  if (machine().amd || !machine().visible.error) *count = machine().visible.physical.size();
  SIM_ENTER(true, 0);
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  SIM_ENTER(device, 0);
  *device = sim::current_device();
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  SIM_ENTER(true, device);
  sim::current_device() = device;
  if (!machine().amd) SIM_NEED_CONTEXT();  // As from CUDA 12 on.
  return hipSuccess;
}

hipError_t hipGetDeviceFlags(unsigned int* flags) {
  SIM_ENTER(flags, 0);
  *flags = device_flags();
  return hipSuccess;
}

hipError_t hipSetDeviceFlags(unsigned int flags) {
  SIM_ENTER(flags <= 0x1f, 0);
  if (machine().amd) {
    flags &= kScheduleMask;  // It takes one way to schedule, and keeps nothing else.
    if (__builtin_popcount(flags) > 1) return fail(hipErrorInvalidValue);
  }
  device_flags() = flags;
  return hipSuccess;
}

hipError_t hipDeviceSynchronize() {
  SIM_ENTER(true, 0);
  SIM_NEED_CONTEXT();
  return hipSuccess;
}

hipError_t hipDeviceReset() {
  SIM_ENTER(true, 0);
  if (machine().amd) {
    device_flags() = hipDeviceScheduleSpin;
    sim::free_memory_of(sim::current_device());
  }
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  SIM_ENTER(value, device);
  const auto& attributes = machine().at(device).attributes;
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) return fail(hipErrorInvalidValue);
#ifndef HITRUN_BARE_CUDA
  if (attribute == hipDeviceAttributeHdpMemFlushCntl || attribute == hipDeviceAttributeHdpRegFlushCntl) {
    std::memcpy(value, &found->second, sizeof found->second);
    return hipSuccess;
  }
#endif
  *value = static_cast<int>(std::min<long long>(found->second, INT_MAX));
  return hipSuccess;
}

hipError_t hipDeviceGetPCIBusId(char* address, int length, int device) {
  if (machine().amd) SIM_ENTER(true, device);
  SIM_ENTER(address && (length > 0 || machine().amd), device);
  const std::string& pci = machine().at(device).pci;
  const int needed = pci.size() + 1;
  // AMD writes what fits before it refuses, and a negative length is no limit to it.
  std::snprintf(address, length < 0 ? needed : length, "%s", pci.c_str());
  return machine().amd && length < needed ? fail(hipErrorInvalidValue) : hipSuccess;
}

hipError_t hipDeviceGetByPCIBusId(int* device, const char* address) {
  SIM_ENTER(device && address, 0);
  for (int ordinal = 0; !machine().refuses(ordinal); ++ordinal) {
    if (!is_same_address(machine().at(ordinal).pci.c_str(), address)) continue;
    *device = ordinal;
    return hipSuccess;
  }
  return fail(machine().amd ? hipErrorInvalidValue : hipErrorInvalidDevice);
}

hipError_t hipDeviceGetP2PAttribute(int* value, hipDeviceP2PAttr attribute, int src, int dst) {
  SIM_ENTER(value, 0);
  // AMD finds an unknown attribute before a negative ordinal, but after the other bad ones.
  const bool is_known = static_cast<unsigned>(attribute) <= hipDevP2PAttrHipArrayAccessSupported;
  const bool is_below_count = std::max(src, dst) < static_cast<int>(machine().visible.physical.size());
  SIM_ENTER(!machine().amd || is_known || src == dst || !is_below_count, src);
  if (src == dst || machine().refuses(dst)) return fail(hipErrorInvalidDevice);
  const int* answer = link(src, dst, attribute);
  if (!answer) return fail(hipErrorInvalidValue);
  *value = *answer;
  return hipSuccess;
}

hipError_t hipDeviceCanAccessPeer(int* answer, int device, int peer) {
  SIM_ENTER(answer, 0);
  if (machine().amd && device == peer) {  // Even if there is no such device.
    *answer = 0;
    return hipSuccess;
  }
  SIM_ENTER(true, device);
  SIM_ENTER(true, peer);
  *answer = reaches(device, peer);
  return hipSuccess;
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned int flags) {
  SIM_ENTER(flags == 0, peer);
  const int device = sim::current_device();
  if (peer == device) return fail(hipErrorInvalidDevice);
  if (!reaches(device, peer)) return fail(machine().amd ? hipErrorInvalidDevice : hipErrorPeerAccessUnsupported);
  const std::lock_guard<std::mutex> guard(peers_mutex);
  return enabled_peers.insert({device, peer}).second ? hipSuccess : fail(hipErrorPeerAccessAlreadyEnabled);
}

hipError_t hipDeviceDisablePeerAccess(int peer) {
  SIM_ENTER(true, peer);
  if (machine().amd && !reaches(sim::current_device(), peer)) return fail(hipErrorInvalidDevice);
  const std::lock_guard<std::mutex> guard(peers_mutex);
  return enabled_peers.erase({sim::current_device(), peer}) ? hipSuccess : fail(hipErrorPeerAccessNotEnabled);
}

// CUDA's runtime has none of these: hip_on_cuda.h builds them from its properties.
#ifndef HITRUN_BARE_CUDA

hipError_t hipInit(unsigned int flags) {
  SIM_ENTER(flags == 0, 0);
  return hipSuccess;
}

hipError_t hipDeviceGet(hipDevice_t* handle, int device) {
  SIM_ENTER(handle, device);
  *handle = device;
  return hipSuccess;
}

hipError_t hipDeviceGetName(char* name, int length, hipDevice_t device) {
  SIM_ENTER_DEVICE_FIRST(name && length > 0, device);
  std::snprintf(name, length, "%s", machine().at(device).properties.at("name").c_str());
  return hipSuccess;
}

hipError_t hipDeviceGetUuid(hipUUID* uuid, hipDevice_t device) {
  SIM_ENTER_DEVICE_FIRST(uuid, device);
  hipDeviceProp_t properties;
  const hipError_t error = hipGetDeviceProperties(&properties, device);
  *uuid = properties.uuid;
  return error;
}

hipError_t hipDeviceTotalMem(size_t* bytes, hipDevice_t device) {
  SIM_ENTER_DEVICE_FIRST(bytes, device);
  *bytes = machine().at(device).number("totalGlobalMem");
  return hipSuccess;
}

hipError_t hipDeviceComputeCapability(int* major, int* minor, hipDevice_t device) {
  SIM_ENTER_DEVICE_FIRST(major && minor, device);
  *major = machine().at(device).number("major");
  *minor = machine().at(device).number("minor");
  return hipSuccess;
}

#endif
