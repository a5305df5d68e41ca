// Growable memory that is cheap to ask for again.
#pragma once

#include <utility>

#include "bytes.h"
#include "simd.h"

#define INLINED __attribute__((always_inline))  // This is INLINE for lambdas.

namespace shardfeed {

// Fresh pages cost a fault and a clearing each, which is more than parsing into them costs. So the memory of
// a destroyed Buffer waits in a pool of limited size. An array that was handed out owns its Buffer, and so
// is never reused while anything refers to it.
class Buffer {
 public:
  // This many bytes past any reserved byte can be read and written, so that short copies need no loop.
  static constexpr size_t kSlack = 64;

  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  Bytes bytes() const { return {data_, size_}; }
  size_t usable() const { return capacity_ ? capacity_ - kSlack : 0; }
  void reserve(size_t total);

  // Makes room for `extra` more bytes and returns where they go. Earlier pointers become invalid.
  uint8_t* room(size_t extra) {
    if (size_ + extra + kSlack > capacity_) reserve(size_ + (extra > size_ ? extra : size_));
    return data_ + size_;
  }
  // Keeps `count` bytes of the last `room`.
  void advance(size_t count) { size_ += count; }

  // Forgets all but the first `count` bytes.
  void keep(size_t count) { size_ = count; }

  void append(Bytes more) {
    uint8_t* to = room(more.size);
    if (more.size) std::memcpy(to, more.data, more.size);
    size_ += more.size;
  }
  template <class T>
  void push(T value) {
    store(room(sizeof value), value);
    size_ += sizeof value;
  }

 private:
  void swap(Buffer& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Appends to a Buffer from registers. Through the Buffer itself, every byte stored might change its fields,
// so the compiler would load them again each time. The Buffer's size is right again once this has gone.
class Appender {
 public:
  INLINE explicit Appender(Buffer& buffer) : buffer_(buffer) { reload(); }
  INLINE ~Appender() { buffer_.advance(size() - buffer_.size()); }

  INLINE size_t size() const { return at_ - start_; }

  INLINE void push(int64_t value) {
    store(room(8), value);
    at_ += 8;
  }

  // Relies on the slack behind both the source and the buffer.
  INLINE void append(Bytes bytes) {
    uint8_t* const to = room(bytes.size);
    std::memcpy(to, bytes.data, 32);
    if (bytes.size > 256) {
      std::memcpy(to, bytes.data, bytes.size);
    } else if (bytes.size > 32) {
      std::memcpy(to + 32, bytes.data + 32, 32);
      for (size_t at = 64; at < bytes.size; at += 64) std::memcpy(to + at, bytes.data + at, 64);
    }
    at_ += bytes.size;
  }

 private:
  INLINE uint8_t* room(size_t extra) {
    if (__builtin_expect(extra > static_cast<size_t>(limit_ - at_), 0)) {
      buffer_.advance(size() - buffer_.size());
      buffer_.room(extra);
      reload();
    }
    return at_;
  }

  INLINE void reload() {
    start_ = buffer_.room(0) - buffer_.size();
    at_ = start_ + buffer_.size();
    limit_ = start_ + buffer_.usable();
  }

  Buffer& buffer_;
  uint8_t *start_, *at_, *limit_;
};

// Gives the pool's memory back to the system.
void empty_pool();

}  // namespace shardfeed
