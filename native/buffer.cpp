#include "buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <vector>

namespace shardfeed {
namespace {

#ifdef SHARDFEED_EXACT_BUFFERS  // Lets a sanitizer see every overrun.
constexpr size_t kSmallestPooled = SIZE_MAX;
#else
constexpr size_t kSmallestPooled = 64;  // Aligned blocks are slow to come by, however small.
#endif
constexpr size_t kHugePage = 2 << 20;
// What a loader of the default size frees at the end of one epoch, and needs again at the start of the next.
constexpr size_t kPoolBytes = 384 << 20;

// Four sizes to each power of two, so that similar requests share blocks.
size_t block_size(size_t wanted) {
  if (wanted < kSmallestPooled) return wanted;
  size_t step = size_t{1} << (61 - __builtin_clzll(wanted));
  if (wanted > kHugePage && step < kHugePage) step = kHugePage;
  return (wanted + step - 1) / step * step;
}

bool is_mapped(size_t size) { return size >= kHugePage && size >= kSmallestPooled; }

uint8_t* allocate(size_t size) {
  void* block = nullptr;
  if (is_mapped(size)) {
    block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    madvise(block, size, MADV_HUGEPAGE);
#endif
  } else if (posix_memalign(&block, 64, size) != 0) {  // TensorFlow and JAX copy what is less aligned.
    throw std::bad_alloc();
  }
  return static_cast<uint8_t*>(block);
}

void release(uint8_t* block, size_t size) {
  if (is_mapped(size)) {
    munmap(block, size);
  } else {
    std::free(block);
  }
}

class Pool {
 public:
  // Never destroyed, since arrays may outlive static destructors.
  static Pool& shared() {
    static Pool* pool = [] {
      auto unlock = [] { shared().mutex_.unlock(); };
      pthread_atfork([] { shared().mutex_.lock(); }, unlock, unlock);
      return new Pool;
    }();
    return *pool;
  }

  uint8_t* take(size_t size) {
    std::lock_guard lock(mutex_);
    auto shelf = shelves_.find(size);
    if (shelf == shelves_.end() || shelf->second.blocks.empty()) return nullptr;
    uint8_t* block = shelf->second.blocks.back();
    shelf->second.blocks.pop_back();
    shelf->second.last_use = ++clock_;
    held_ -= size;
    return block;
  }

  void give(uint8_t* block, size_t size) {
    std::lock_guard lock(mutex_);
    Shelf& shelf = shelves_[size];
    shelf.blocks.push_back(block);
    shelf.last_use = ++clock_;
    held_ += size;
    shrink_to(kPoolBytes);
  }

  void empty() {
    std::lock_guard lock(mutex_);
    shrink_to(0);
  }

 private:
  struct Shelf {
    std::vector<uint8_t*> blocks;
    uint64_t last_use = 0;
  };

  void shrink_to(size_t limit) {
    while (held_ > limit) {
      auto oldest = shelves_.begin();
      for (auto shelf = oldest; shelf != shelves_.end(); ++shelf) {
        if (shelf->second.last_use < oldest->second.last_use) oldest = shelf;
      }
      auto& blocks = oldest->second.blocks;
      for (; held_ > limit && !blocks.empty(); blocks.pop_back()) {
        release(blocks.back(), oldest->first);
        held_ -= oldest->first;
      }
      if (blocks.empty()) shelves_.erase(oldest);
    }
  }

  std::mutex mutex_;
  std::map<size_t, Shelf> shelves_;
  size_t held_ = 0;
  uint64_t clock_ = 0;
};

bool is_pooled(size_t size) { return size >= kSmallestPooled && size <= kPoolBytes / 4; }

}  // namespace

Buffer::~Buffer() {
  if (is_pooled(capacity_)) {
    Pool::shared().give(data_, capacity_);
  } else {
    release(data_, capacity_);
  }
}

void Buffer::reserve(size_t total) {
  if (total > SIZE_MAX / 4) throw std::bad_alloc();
  if (total + kSlack <= capacity_) return;
  const size_t size = block_size(total + kSlack);
  Buffer larger;
  larger.data_ = is_pooled(size) ? Pool::shared().take(size) : nullptr;
  if (!larger.data_) larger.data_ = allocate(size);
  larger.capacity_ = size;
  larger.size_ = size_;
  if (size_) std::memcpy(larger.data_, data_, size_);
  swap(larger);
}

void empty_pool() { Pool::shared().empty(); }

}  // namespace shardfeed
