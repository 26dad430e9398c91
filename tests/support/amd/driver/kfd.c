// The ioctls of /dev/kfd. No queue is ever processed, so a copy or a kernel would wait for ever.
#include <errno.h>
#include <time.h>

#include "driver.h"

// A request's size differs by version, so only its number counts.
#define NUMBER(name) _IOC_NR(AMDKFD_IOC_##name)

static int get_version(struct kfd_ioctl_get_version_args *args) {
  args->major_version = 1;
  args->minor_version = 11;
  return 0;
}

static int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
  const uint64_t lds = 1ULL << 48, scratch = 1ULL << 49, size = 1ULL << 32;
  struct kfd_process_device_apertures *rows = (void *)args->kfd_process_device_apertures_ptr;
  uint32_t filled = 0;
  for (int node = 0, count = node_count(); node < count && filled < args->num_of_nodes; node++) {
    if (!gpu_id_of(node)) continue;
    rows[filled++] = (struct kfd_process_device_apertures){
        .gpu_id = gpu_id_of(node),
        .lds_base = lds,
        .lds_limit = lds + size - 1,
        .scratch_base = scratch,
        .scratch_limit = scratch + size - 1,
        .gpuvm_base = 0x10000,
        .gpuvm_limit = (1ULL << 47) - 1,
    };
  }
  args->num_of_nodes = filled;
  return 0;
}

static int get_clocks(struct kfd_ioctl_get_clock_counters_args *args) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  args->system_clock_freq = 1000000000;
  args->system_clock_counter = now.tv_sec * args->system_clock_freq + now.tv_nsec;
  args->cpu_clock_counter = args->system_clock_counter;
  args->gpu_clock_counter = args->system_clock_counter / 10;
  return 0;
}

static int allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
  static _Atomic uint64_t last_handle;
  args->handle = ++last_handle;
  args->mmap_offset = args->handle << 12;
  return 0;
}

static int map(struct kfd_ioctl_map_memory_to_gpu_args *args) {
  args->n_success = args->n_devices;
  return 0;
}

static int unmap(struct kfd_ioctl_unmap_memory_from_gpu_args *args) {
  args->n_success = args->n_devices;
  return 0;
}

static int get_available_memory(struct kfd_ioctl_get_available_memory_args *args) {
  args->available = memory_of(args->gpu_id);
  return 0;
}

static int set_xnack_mode(struct kfd_ioctl_set_xnack_mode_args *args) {
  if (args->xnack_enabled < 0) args->xnack_enabled = 0;  // A negative value asks for the mode.
  return 0;
}

static int create_queue(struct kfd_ioctl_create_queue_args *args) {
  static _Atomic uint32_t last_id;
  args->queue_id = ++last_id;
  args->doorbell_offset = args->queue_id % 1024 * sizeof(uint64_t);
  return 0;
}

int kfd_ioctl(unsigned long request, void *args) {
  switch (_IOC_NR(request)) {
    case NUMBER(GET_VERSION): return get_version(args);
    case NUMBER(GET_PROCESS_APERTURES_NEW): return get_apertures(args);
    case NUMBER(GET_CLOCK_COUNTERS): return get_clocks(args);
    case NUMBER(ALLOC_MEMORY_OF_GPU): return allocate(args);
    case NUMBER(MAP_MEMORY_TO_GPU): return map(args);
    case NUMBER(UNMAP_MEMORY_FROM_GPU): return unmap(args);
    case NUMBER(AVAILABLE_MEMORY): return get_available_memory(args);
    case NUMBER(SET_XNACK_MODE): return set_xnack_mode(args);
    case NUMBER(CREATE_QUEUE): return create_queue(args);
    case NUMBER(CREATE_EVENT): return create_event(args);
    case NUMBER(DESTROY_EVENT): return destroy_event(((struct kfd_ioctl_destroy_event_args *)args)->event_id);
    case NUMBER(SET_EVENT): return set_event(((struct kfd_ioctl_set_event_args *)args)->event_id, true);
    case NUMBER(RESET_EVENT): return set_event(((struct kfd_ioctl_reset_event_args *)args)->event_id, false);
    case NUMBER(WAIT_EVENTS): return wait_events(args);
    case NUMBER(ACQUIRE_VM):
    case NUMBER(DESTROY_QUEUE):
    case NUMBER(FREE_MEMORY_OF_GPU):
    case NUMBER(GET_TILE_CONFIG):
    case NUMBER(SET_CU_MASK):
    case NUMBER(SET_MEMORY_POLICY):
    case NUMBER(SET_SCRATCH_BACKING_VA):
    case NUMBER(SET_TRAP_HANDLER):
    case NUMBER(SVM):
    case NUMBER(UPDATE_QUEUE): return 0;
    default: return EINVAL;
  }
}
