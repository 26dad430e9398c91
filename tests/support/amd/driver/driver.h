// A stand-in for AMD's kernel driver, loaded with LD_PRELOAD. It answers from the tree in the folder that it lies in.
#pragma once
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include <linux/kfd_ioctl.h>

// The function that this one hides.
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define IN_TREE(path) in_tree(path, (char[PATH_MAX]){0})

#pragma GCC visibility push(hidden)

// paths.c
const char *tree_root(void);
const char *in_tree(const char *path, char *buffer);

// devices.c. A device is KFD, or the minor number of a render node.
enum { NO_DEVICE = 0, KFD = 1 };
int device_at(const char *path);
int device_of(int descriptor);
int device_refusal(const char *path);
int open_device(const char *path);

// topology.c
int node_count(void);
uint32_t gpu_id_of(int node);
uint64_t memory_of(uint32_t gpu_id);

// events.c. Each gives 0 or an errno.
int create_event(struct kfd_ioctl_create_event_args *args);
int destroy_event(uint32_t id);
int set_event(uint32_t id, bool is_set);
int wait_events(struct kfd_ioctl_wait_events_args *args);

// kfd.c
int kfd_ioctl(unsigned long request, void *args);

#pragma GCC visibility pop
