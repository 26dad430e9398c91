// Copies bytes to the device and back.
#include <hitrun.h>

#include <vector>

int main(int argc, char** argv) {
  HITRUN_REQUIRE(argc == 2);
  const size_t size = std::strtoull(argv[1], nullptr, 0);
  std::vector<char> sent(size, 42), received(size);
  void* buffer = nullptr;
  CHECK(hipMalloc(&buffer, size));
  CHECK(hipMemcpy(buffer, sent.data(), size, hipMemcpyHostToDevice));
  CHECK(hipMemcpy(received.data(), buffer, size, hipMemcpyDeviceToHost));
  CHECK(hipFree(buffer));
  HITRUN_REQUIRE(received == sent);
  std::printf("%zu bytes are intact\n", size);
}
