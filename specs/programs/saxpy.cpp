// y = 3x + y on the device, checked on the host. Small whole numbers make every float exact.
#include <hitrun.h>

#include <vector>

__global__ void saxpy(int count, const float* x, float* y) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) y[at] += 3 * x[at];
}

int main() {
  const int count = 1000003, block = 256;  // A prime, so that the last block is not full.
  const size_t size = count * sizeof(float);
  std::vector<float> x(count), y(count, 7);
  for (int at = 0; at < count; ++at) x[at] = at % 1000;
  float *device_x = nullptr, *device_y = nullptr;
  CHECK(hipMalloc(&device_x, size));
  CHECK(hipMalloc(&device_y, size));
  CHECK(hipMemcpy(device_x, x.data(), size, hipMemcpyHostToDevice));
  CHECK(hipMemcpy(device_y, y.data(), size, hipMemcpyHostToDevice));
  saxpy<<<(count + block - 1) / block, block>>>(count, device_x, device_y);
  CHECK(hipGetLastError());
  CHECK(hipMemcpy(y.data(), device_y, size, hipMemcpyDeviceToHost));
  for (int at = 0; at < count; ++at) HITRUN_REQUIRE(y[at] == 3 * (at % 1000) + 7);
  std::printf("%d elements are right\n", count);
}
