// The driver's events, on which the runtime's threads sleep. Only the process itself ever sets one.
#include <errno.h>
#include <pthread.h>
#include <time.h>

#include "driver.h"

// The runtime looks at its signals after every wait, so a short one costs nothing and misses nothing.
enum { LONGEST_WAIT_MS = 20, EVENT_COUNT = KFD_SIGNAL_EVENT_LIMIT };

static struct event {
  bool in_use, is_set, resets_itself;
} events[EVENT_COUNT];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

int create_event(struct kfd_ioctl_create_event_args *args) {
  pthread_mutex_lock(&mutex);
  uint32_t id = 1;
  while (id < EVENT_COUNT && events[id].in_use) id++;
  if (id < EVENT_COUNT) events[id] = (struct event){.in_use = true, .resets_itself = args->auto_reset};
  pthread_mutex_unlock(&mutex);
  if (id == EVENT_COUNT) return ENOSPC;

  args->event_id = args->event_slot_index = args->event_trigger_data = id;
  args->event_page_offset = 1 << 12;
  return 0;
}

int destroy_event(uint32_t id) {
  if (id >= EVENT_COUNT) return EINVAL;
  pthread_mutex_lock(&mutex);
  events[id].in_use = false;
  pthread_mutex_unlock(&mutex);
  return 0;
}

int set_event(uint32_t id, bool is_set) {
  if (id >= EVENT_COUNT) return EINVAL;
  pthread_mutex_lock(&mutex);
  events[id].is_set = is_set;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
  return 0;
}

static struct event *awaited(const struct kfd_ioctl_wait_events_args *args, uint32_t index) {
  const struct kfd_event_data *list = (const void *)args->events_ptr;
  return &events[list[index].event_id % EVENT_COUNT];
}

static bool is_over(const struct kfd_ioctl_wait_events_args *args) {
  uint32_t set = 0;
  for (uint32_t index = 0; index < args->num_events; index++) set += awaited(args, index)->is_set;
  return args->wait_for_all ? set == args->num_events : set > 0;
}

static struct timespec deadline_in(uint32_t milliseconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  long nanoseconds = now.tv_nsec + milliseconds * 1000000L;
  return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

int wait_events(struct kfd_ioctl_wait_events_args *args) {
  struct timespec deadline = deadline_in(args->timeout < LONGEST_WAIT_MS ? args->timeout : LONGEST_WAIT_MS);
  pthread_mutex_lock(&mutex);
  bool timed_out = false;
  while (!is_over(args) && !timed_out) timed_out = pthread_cond_timedwait(&changed, &mutex, &deadline) != 0;

  bool complete = is_over(args);
  for (uint32_t index = 0; complete && index < args->num_events; index++) {
    if (awaited(args, index)->resets_itself) awaited(args, index)->is_set = false;
  }
  pthread_mutex_unlock(&mutex);
  args->wait_result = complete ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
  return 0;
}
