// Reading a local file that must not have changed. Faults: "changed", and "io" (number: errno).
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "bytes.h"
#include "local_file.h"

namespace shardfeed {

// Opening costs microseconds, so a file is open only while it is read. No handle then has to be capped,
// shared between threads or dropped at a fork.
class OpenFile {
 public:
  OpenFile() = default;
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close_file(); }

  void switch_to(const LocalFile& file, int64_t row) {
    row_ = row;
    if (file_ == &file) return;
    close_file();
    do {
      handle_ = open(file.path.c_str(), O_RDONLY | O_CLOEXEC);
    } while (handle_ < 0 && errno == EINTR);
    if (handle_ < 0) throw Fault{errno == ENOENT ? "changed" : "io", row, errno};
    expect_same(file);
    file_ = &file;
  }

  // Checks the file again after reading, for data that has no checksum to show a change.
  void expect_unchanged() const { expect_same(*file_); }

  int handle() const { return handle_; }

  // Reads what the page cache holds, and returns how much that was.
  int64_t read_cached([[maybe_unused]] uint8_t* to, [[maybe_unused]] int64_t offset,
                      [[maybe_unused]] int64_t length) {
#ifdef RWF_NOWAIT
    iovec target = {to, static_cast<size_t>(length)};
    return std::max<int64_t>(0, preadv2(handle_, &target, 1, offset, RWF_NOWAIT));
#else
    return 0;
#endif
  }

  void read(uint8_t* to, int64_t offset, int64_t length) {
    while (length > 0) {
      const ssize_t got = pread(handle_, to, std::min<int64_t>(length, 1 << 30), offset);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) throw Fault{got == 0 ? "changed" : "io", row_, errno};
      to += got, offset += got, length -= got;
    }
  }

  void will_need([[maybe_unused]] int64_t offset, [[maybe_unused]] int64_t length) {
#ifdef POSIX_FADV_WILLNEED
    posix_fadvise(handle_, offset, length, POSIX_FADV_WILLNEED);
#endif
  }

 private:
  void expect_same(const LocalFile& file) const {
    struct stat status;
    if (fstat(handle_, &status) != 0) throw Fault{"io", row_, errno};
#ifdef __APPLE__
    const timespec modified = status.st_mtimespec, changed = status.st_ctimespec;
#else
    const timespec modified = status.st_mtim, changed = status.st_ctim;
#endif
    auto differs = [](timespec time, int64_t ns) {
      return ns >= 0 && time.tv_sec * int64_t{1000000000} + time.tv_nsec != ns;
    };
    if (status.st_size != file.file_bytes || differs(modified, file.modified_ns) ||
        differs(changed, file.changed_ns)) {
      throw Fault{"changed", row_};
    }
  }

  void close_file() {
    if (handle_ >= 0) close(handle_);
    handle_ = -1;
    file_ = nullptr;
  }

  const LocalFile* file_ = nullptr;
  int handle_ = -1;
  int64_t row_ = 0;
};

}  // namespace shardfeed
