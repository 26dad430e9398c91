// Writes patterns through most of the free memory, and reads each of them back.
#include <vector>

#include "tally.h"

struct Pattern {
  Word bits;
  bool by_address;  // Every word differs, which shows two addresses that reach one cell.
};

__device__ Word word_at(Word place, Pattern pattern) {
  return pattern.by_address ? scrambled(place) ^ pattern.bits : pattern.bits;
}

__global__ void fill(Word* words, size_t count, Word first, Pattern pattern) {
  for (size_t at = thread_index(); at < count; at += thread_count()) words[at] = word_at(first + at, pattern);
}

__global__ void compare(const Word* words, size_t count, Word first, Pattern pattern, Tally* tally) {
  Word right = 0;
  for (size_t at = thread_index(); at < count; at += thread_count()) {
    const Word expected = word_at(first + at, pattern), actual = words[at];
    if (actual == expected)
      ++right;
    else
      note_wrong(tally, first + at, expected, actual);
  }
  atomicAdd(&tally->right, right);
}

size_t bytes_to_check() {
  size_t available = 0, total = 0;
  int is_integrated = 0;
  MUST(hipMemGetInfo(&available, &total));
  MUST(hipDeviceGetAttribute(&is_integrated, hipDeviceAttributeIntegrated, 0));
  if (is_simulated()) return std::min(available, 16 * kMiB);
  if (is_integrated) return available / 4;  // The host lives on the same memory.
  if (available < total / 2) HITRUN_SKIP("less than half of the memory is free");
  return available / 10 * 9;
}

int main() {
  Tally* tally = allocate<Tally>(1);
  const int blocks = blocks_to_fill_the_device(), piece_count = 16;
  const size_t count = bytes_to_check() / piece_count / sizeof(Word);  // Of a piece.
  std::vector<Word*> pieces;
  for (int piece = 0; piece < piece_count; ++piece) pieces.push_back(allocate<Word>(count));

  const Word total = Word{count} * piece_count, ones = ~Word{0}, stripes = ones / 3;
  const Pattern patterns[] = {{0, false},       {ones, false}, {stripes, false},
                              {~stripes, false}, {0, true},    {ones, true}};
  double fastest = 1e9;
  for (const Pattern& pattern : patterns) {
    MUST(hipMemset(tally, 0, sizeof(Tally)));
    const double start = now();
    // All is written before any is read, so that the answers come from the memory and not from a cache.
    for (int piece = 0; piece < piece_count; ++piece)
      LAUNCH(fill, blocks, pieces[piece], count, piece * count, pattern);
    wait_for_kernels();
    fastest = std::min(fastest, now() - start);
    if (pattern.by_address && should_spoil("memory")) flip_a_bit(pieces.back() + count - 1);
    for (int piece = 0; piece < piece_count; ++piece)
      LAUNCH(compare, blocks, pieces[piece], count, piece * count, pattern, tally);
    const Tally found = fetch(tally);
    if (found.wrong)
      FAULT("memory has %llu wrong of %llu words, such as %016llx for %016llx in word %llu", found.wrong, total,
            found.actual, found.expected, found.place);
    if (found.right != total) FAULT("a kernel read %llu of %llu words", found.right, total);
  }
  std::printf("checked: %.3f GiB\n", total * sizeof(Word) / (1024.0 * kMiB));
  std::printf("written at: %.2f GB/s\n", total * sizeof(Word) / fastest / 1e9);
}
