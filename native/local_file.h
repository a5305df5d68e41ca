// One version of a file on this machine.
#pragma once

#include <cstdint>
#include <string>

namespace shardfeed {

struct LocalFile {
  std::string path;
  int64_t file_bytes;
  int64_t modified_ns, changed_ns = -1;  // Of its content and of its inode. Negative if they may change.
};

}  // namespace shardfeed
