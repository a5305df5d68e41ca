// Values on their way between Python and the core. The files beside this one only convert and forward, and
// src/shardfeed/_core.pyi describes them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <memory>
#include <optional>

#include "buffer.h"
#include "bytes.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace shardfeed {

template <class T>
using In = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
Span<T> view(const In<T>& array) {
  return array.is_valid() ? Span<T>{array.data(), array.size()} : Span<T>{};
}

// Keys and paths cross as bytes, since neither has to be UTF-8.
inline std::string text(nb::handle value) {
  const auto bytes = nb::cast<nb::bytes>(value);
  return {bytes.c_str(), bytes.size()};
}

inline nb::bytes to_python(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

// Bytes that are lent to NumPy for as long as an array refers to them.
struct Memory {
  Bytes bytes;
  Buffer own;
  std::shared_ptr<const Buffer> shared;  // Instead of `own`, for bytes that must not be written to.
};

// The size of a value tells its type: uint8, float32 or int64.
nb::object flat_array(Memory memory, size_t value_bytes);

template <class T>
nb::object to_numpy(Memory memory) {
  return flat_array(std::move(memory), sizeof(T));
}

template <class T = int64_t>
nb::object to_numpy(Buffer& buffer) {
  buffer.reserve(0);
  const Bytes bytes = buffer.bytes();
  return to_numpy<T>(Memory{bytes, std::move(buffer), nullptr});
}

// Before 3.14, Python unwinds a daemon thread that asks for the GIL at exit, which aborts inside a
// destructor. Such a thread sleeps here until the process ends, as it does in later versions.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

// Getting the GIL back can take 5 ms, so it is kept through work that takes only microseconds.
template <class Work>
auto unlocked(bool worthwhile, Work work) {
  std::optional<Unlocked> released;
  if (worthwhile) released.emplace();
  return work();
}

constexpr size_t kManyValues = 4096;
constexpr size_t kManyBytes = 256 << 10;

template <class Fill>
nb::object new_ints(size_t count, bool is_slow, Fill fill) {
  Buffer out;
  unlocked(is_slow, [&] { fill(reinterpret_cast<int64_t*>(out.room(8 * count))); });
  out.advance(8 * count);
  return to_numpy(out);
}

template <class Fill>
nb::object new_ints(size_t count, Fill fill) {
  return new_ints(count, count >= kManyValues, fill);
}

}  // namespace shardfeed
