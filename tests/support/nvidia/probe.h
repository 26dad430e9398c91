// Compiled into hitrun's probe, it prints the made-up node's devices in place of what CUDA would say.
#include <unistd.h>

__attribute__((constructor)) static void answer_for_cuda() {
  execl("/bin/sh", "sh", "-c", "/bin/cat \"$NV_STAND_IN/shown-${CUDA_VISIBLE_DEVICES-all}\"", (char *)0);
}
