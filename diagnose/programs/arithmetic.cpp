// Multiplies two matrices again and again. The host checks the first product, and every other must equal that one.
// The elements are whole numbers, and no sum passes 2^24, so floats hold every step exactly.
#include <cmath>
#include <vector>

#include "tally.h"

constexpr int kTile = 8;  // A thread computes this many rows by this many columns.
constexpr int kLargestSide = 4096, kLargestElement = 63;
constexpr double kDefaultSeconds = 15;
static_assert(kLargestSide * kLargestElement * kLargestElement < (1 << 24), "a float must hold every sum");

// c[row][column] is the sum over k of a[k][row] * b[k][column].
__global__ void __launch_bounds__(kThreads) multiply(const float* a, const float* b, float* c, int side) {
  const int step = side / kTile, thread = static_cast<int>(thread_index());
  const int row = thread / step, column = thread % step;
  float sums[kTile][kTile] = {};
  for (int k = 0; k < side; ++k)
    for (int i = 0; i < kTile; ++i)
      for (int j = 0; j < kTile; ++j) sums[i][j] += a[k * side + row + i * step] * b[k * side + column + j * step];
  for (int i = 0; i < kTile; ++i)
    for (int j = 0; j < kTile; ++j) c[(row + i * step) * side + column + j * step] = sums[i][j];
}

__global__ void compare(const float* product, const float* first, size_t count, Tally* tally) {
  Word right = 0;
  for (size_t at = thread_index(); at < count; at += thread_count()) {
    if (product[at] == first[at])
      ++right;
    else
      note_wrong(tally, at, 0, 0);
  }
  atomicAdd(&tally->right, right);
}

std::vector<float> made_up_matrix(size_t count, Word seed) {
  std::vector<float> matrix(count);
  for (size_t at = 0; at < count; ++at)
    matrix[at] = static_cast<int>(scrambled(seed + at) % (2 * kLargestElement + 1)) - kLargestElement;
  return matrix;
}

// Each row of c, summed with its columns' numbers as weights, must be what a and b give for that sum.
void check_on_host(const std::vector<float>& a, const std::vector<float>& b, const std::vector<float>& c, int side) {
  std::vector<long long> of_b(side), expected(side);
  for (int k = 0; k < side; ++k)
    for (int column = 0; column < side; ++column)
      of_b[k] += static_cast<long long>(b[k * side + column]) * (column + 1);
  for (int k = 0; k < side; ++k)
    for (int row = 0; row < side; ++row) expected[row] += static_cast<long long>(a[k * side + row]) * of_b[k];
  for (int row = 0; row < side; ++row) {
    long long actual = 0;
    for (int column = 0; column < side; ++column) {
      const float element = c[row * side + column];
      const bool is_whole = std::fabs(element) < (1 << 24) && element == std::floor(element);
      if (!is_whole) FAULT("product 1 is wrong in row %d", row);
      actual += static_cast<long long>(element) * (column + 1);
    }
    if (actual != expected[row]) FAULT("product 1 is wrong in row %d", row);
  }
}

void compute(const float* a, const float* b, float* c, int side) {
  MUST(hipMemset(c, 0xff, sizeof(float) * side * side));  // Not a number, which equals nothing.
  LAUNCH(multiply, (side / kTile) * (side / kTile) / kThreads, a, b, c, side);
}

void spoil(float* on_device) {
  float element = 0;
  MUST(hipMemcpy(&element, on_device, sizeof element, hipMemcpyDeviceToHost));
  element += 1;
  MUST(hipMemcpy(on_device, &element, sizeof element, hipMemcpyHostToDevice));
}

int main() {
  const char* burn = std::getenv("HITRUN_BURN_SECONDS");
  const double seconds = burn ? std::atof(burn) : kDefaultSeconds;
  const int smallest_side = 128;  // One block.
  int side = is_simulated() ? 2 * smallest_side : kLargestSide;
  while (side > smallest_side && 4 * sizeof(float) * side * side > free_memory() / 2) side /= 2;
  const size_t count = size_t{1} * side * side, bytes = count * sizeof(float);

  const std::vector<float> host_a = made_up_matrix(count, 0), host_b = made_up_matrix(count, count);
  std::vector<float> host_first(count);
  float *a = allocate<float>(count), *b = allocate<float>(count);
  float *first = allocate<float>(count), *product = allocate<float>(count);
  Tally* tally = allocate<Tally>(1);
  MUST(hipMemcpy(a, host_a.data(), bytes, hipMemcpyHostToDevice));
  MUST(hipMemcpy(b, host_b.data(), bytes, hipMemcpyHostToDevice));
  compute(a, b, first, side);
  wait_for_kernels();
  if (should_spoil("first-product")) spoil(first + count - 1);
  MUST(hipMemcpy(host_first.data(), first, bytes, hipMemcpyDeviceToHost));
  check_on_host(host_a, host_b, host_first, side);

  const int blocks = blocks_to_fill_the_device();
  const double start = now();
  Word rounds = 0;
  do {
    ++rounds;
    MUST(hipMemset(tally, 0, sizeof(Tally)));
    compute(a, b, product, side);
    if (should_spoil("arithmetic")) spoil(product + count - 1);
    LAUNCH(compare, blocks, product, first, count, tally);
    const Tally found = fetch(tally);
    if (found.wrong)
      FAULT("product %llu has %llu wrong of %zu elements, such as one in row %llu", rounds + 1, found.wrong, count,
            found.place / side);
    if (found.right != count) FAULT("a kernel read %llu of %zu elements", found.right, count);
  } while (now() - start < seconds);
  const double taken = now() - start;
  std::printf("%llu products of side %d are right, in %.1f s\n", rounds + 1, side, taken);
  std::printf("computed at: %.2f GFLOP/s\n", 2.0 * side * count * rounds / taken / 1e9);
}
