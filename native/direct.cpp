#include "direct.h"

#ifdef __linux__
#include <linux/aio_abi.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <atomic>

namespace shardfeed {
namespace {

constexpr long kInFlight = 128;
constexpr long kCachestat = 451;  // Linux 6.5, with one number on all processors.
constexpr long kXfsMagic = 0x58465342;

// Ending a context waits for milliseconds, so they are kept. A forked child has none of its parent's.
std::atomic<aio_context_t> idle[64];
[[maybe_unused]] const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] {
  for (auto& context : idle) context = 0;
});

class Queue {
 public:
  Queue() {
    for (auto& context : idle)
      if ((context_ = context.exchange(0))) return;
    if (syscall(SYS_io_setup, kInFlight, &context_) != 0) context_ = 0;
  }
  Queue(const Queue&) = delete;
  ~Queue() {
    wait_until(0);
    for (auto& context : idle) {
      aio_context_t none = 0;
      if (context.compare_exchange_strong(none, context_)) return;
    }
    syscall(SYS_io_destroy, context_);
  }

  // At most half of kInFlight. The file may be closed afterwards.
  void submit(int handle, DirectRead* reads, long count) {
    wait_until(kInFlight - count);
    iocb blocks[kInFlight / 2] = {}, *pointers[kInFlight / 2];
    for (long i = 0; i < count; ++i) {
      blocks[i].aio_lio_opcode = IOCB_CMD_PREAD;
      blocks[i].aio_fildes = handle;
      blocks[i].aio_data = reinterpret_cast<uintptr_t>(reads + i);
      blocks[i].aio_buf = reinterpret_cast<uintptr_t>(reads[i].to);
      blocks[i].aio_offset = reads[i].offset;
      blocks[i].aio_nbytes = reads[i].length;
      pointers[i] = blocks + i;
    }
    if (context_) in_flight_ += std::max(0L, syscall(SYS_io_submit, context_, count, pointers));
  }

 private:
  void wait_until(long in_flight) {
    io_event events[kInFlight];
    while (in_flight_ > in_flight) {
      const long count =
          syscall(SYS_io_getevents, context_, in_flight_ - in_flight, kInFlight, events, nullptr);
      if (count < 0 && errno != EINTR) {
        syscall(SYS_io_destroy, std::exchange(context_, 0));  // That waits for the reads.
        in_flight_ = 0;
      }
      for (long i = 0; i < count; ++i, --in_flight_)
        reinterpret_cast<DirectRead*>(events[i].data)->got = events[i].res;
    }
  }

  aio_context_t context_ = 0;
  long in_flight_ = 0;
};

// Over a network, the cache's reading ahead is worth more than it costs.
bool go_direct(int handle) {
  struct statfs system;
  const bool on_disk =
      fstatfs(handle, &system) == 0 && (system.f_type == EXT4_SUPER_MAGIC || system.f_type == kXfsMagic);
  return on_disk && fcntl(handle, F_SETFL, O_DIRECT) == 0;
}

}  // namespace

bool is_cached(int handle, int64_t offset, int64_t length) {
  int64_t range[2] = {offset, length}, pages[5] = {};
  return syscall(kCachestat, handle, range, pages, 0) == 0 && pages[0] * getpagesize() >= length;
}

void read_directly(std::vector<DirectRead>& reads) {
  Queue queue;
  for (size_t first = 0, end = 0; first < reads.size(); first = end) {
    while (end < reads.size() && end - first < kInFlight / 2 && reads[end].file == reads[first].file) ++end;
    try {
      OpenFile file;
      file.switch_to(*reads[first].file, 0);
      if (go_direct(file.handle())) queue.submit(file.handle(), &reads[first], end - first);
    } catch (const Fault&) {  // The usual read will meet it too, and knows its row.
    }
  }
}

}  // namespace shardfeed
#else
namespace shardfeed {

bool is_cached(int, int64_t, int64_t) { return true; }
void read_directly(std::vector<DirectRead>&) {}

}  // namespace shardfeed
#endif
