// What each process holds on each card, in a table beside the machine's file that all processes of a run share.
//
// A process locks its row, so its share ends with it however it ends. If there can be no table, it is alone.
#pragma once
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>

#include "machine.h"

namespace sim {

// Making one locks the table against other threads and processes, and reads it. Cards go by their physical numbers.
class SharedCards {
 public:
  SharedCards() : guard_(own().mutex) {
    if (own().pid != getpid()) open_table();  // A forked child has none of its parent's locks.
    lock(F_SETLKW, F_WRLCK, kWholeTable);
    if (own().place == kWholeTable) take_row();
    Row row;
    for (off_t place = kFirstRow; pread(own().table, &row, sizeof row, place) == sizeof row; place += sizeof row)
      if (is_anothers(place)) others_.push_back(row);
  }

  ~SharedCards() { lock(F_SETLK, F_UNLCK, kWholeTable); }

  size_t held_by_others(int card) const {
    size_t sum = 0;
    for (const Row& row : others_) sum += row.bytes[card];
    return sum;
  }

  void hold(int card, size_t bytes) {
    own().row.bytes[card] = bytes;
    write_row();
    if (own().log >= 0) dprintf(own().log, "%zu\n", held_by_test());
  }

  // hitrun learns where a case of a batch ends from the output, so it must have read that before the next allocates.
  static void let_hitrun_catch_up() {
    if (fcntl(STDOUT_FILENO, F_GETPIPE_SZ) != getpagesize()) return;  // Only a batch has so small a pipe.
    int unread = 0;
    for (int tries = 0; tries < 5000 && ioctl(STDOUT_FILENO, FIONREAD, &unread) == 0 && unread; ++tries) usleep(200);
  }

 private:
  struct Row {
    std::uint64_t test = 0;  // HITRUN_OWNER, which all the processes of a test inherit.
    std::uint64_t bytes[kMaxDevices] = {};
  };

  static constexpr off_t kWholeTable = 0, kFirstRow = sizeof(Row);

  struct Own {
    std::mutex mutex;
    pid_t pid = 0;
    int table = -1, log = -1;
    off_t place = kWholeTable;
    Row row;
  };

  static Own& own() {
    static Own* never_freed = new Own;
    return *never_freed;
  }

  // hitrun reads a test's log, which has a line for each change: the most that the test then held on one card.
  static void open_table() {
    Own& self = own();
    const char* test = std::getenv("HITRUN_OWNER");
    self.pid = getpid();
    self.place = kWholeTable;
    self.row = Row{test ? std::strtoull(test, nullptr, 10) : 0};
    if (self.table >= 0) return;
    const std::string table = machine().path + ".memory";
    self.table = open(table.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const std::string log = table + "-" + std::to_string(self.row.test);
    if (test) self.log = open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  }

  static struct flock byte_at(off_t place, short type) {
    struct flock range = {};
    range.l_type = type;
    range.l_start = place;
    range.l_len = 1;
    return range;
  }

  static void lock(int how, short type, off_t place) {
    struct flock range = byte_at(place, type);
    while (fcntl(own().table, how, &range) != 0 && errno == EINTR) continue;
  }

  static bool is_anothers(off_t place) {
    struct flock range = byte_at(place, F_WRLCK);
    return fcntl(own().table, F_GETLK, &range) == 0 && range.l_type != F_UNLCK;
  }

  static void take_row() {
    own().place = kFirstRow;
    while (is_anothers(own().place)) own().place += sizeof(Row);
    lock(F_SETLK, F_WRLCK, own().place);
    write_row();
  }

  static void write_row() { (void)!pwrite(own().table, &own().row, sizeof(Row), own().place); }

  size_t held_by_test() const {
    Row sum = own().row;
    for (const Row& row : others_)
      for (int card = 0; row.test == sum.test && card < kMaxDevices; ++card) sum.bytes[card] += row.bytes[card];
    return *std::max_element(std::begin(sum.bytes), std::end(sum.bytes));
  }

  std::lock_guard<std::mutex> guard_;
  std::vector<Row> others_;
};

}  // namespace sim
