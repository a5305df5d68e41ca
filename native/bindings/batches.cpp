// Cutting a chunk's columns into those of its batches. In Python, that costs more than parsing a small batch
// does.
#include <algorithm>

#define NO_IMPORT_ARRAY
#include "numpy_api.h"
#include "pad.h"

namespace shardfeed {
namespace {

using Bounds = std::vector<int64_t>;
using Pieces = std::vector<nb::object>;  // One for each batch.

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

// Python's search for cycles would go through each of these many containers several times, which costs more
// than making them. They hold only arrays, strings and numbers, so counting references frees them.
nb::object uncollected(nb::object container) {
  if (PyObject_GC_IsTracked(container.ptr())) PyObject_GC_UnTrack(container.ptr());
  return container;
}

// An array that shares the memory of `whole`, from so many bytes in. The caller has checked the bounds.
nb::object view_of(nb::handle whole, int64_t skipped_bytes, int axes, npy_intp* shape, npy_intp* strides) {
  PyArrayObject* const array = as_array(whole);
  Py_INCREF(PyArray_DESCR(array));
  nb::object part = made(PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), axes, shape, strides,
                                              PyArray_BYTES(array) + skipped_bytes,
                                              PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, nullptr));
  if (PyArray_SetBaseObject(as_array(part), whole.inc_ref().ptr()) < 0) throw nb::python_error();
  return part;
}

nb::object rows_of(nb::handle whole, int64_t start, int64_t stop) {
  PyArrayObject* const array = as_array(whole);
  npy_intp shape[NPY_MAXDIMS];
  std::copy_n(PyArray_DIMS(array), PyArray_NDIM(array), shape);
  shape[0] = stop - start;
  return view_of(whole, start * PyArray_STRIDE(array, 0), PyArray_NDIM(array), shape, PyArray_STRIDES(array));
}

class Cutter {
 public:
  Cutter(nb::type_object ragged, nb::type_object strings, nb::type_object sparse)
      : ragged_(ragged), strings_(strings), sparse_(sparse) {}

  nb::list batches(nb::dict chunk, const Bounds& bounds) const {
    expect_offsets({bounds.data(), bounds.size()}, INT64_MAX);
    Pieces batches(bounds.size() - 1);
    // A copy has its keys in place, so it never grows.
    for (nb::object& batch : batches) batch = made(PyDict_Copy(chunk.ptr()));
    for (auto [name, column] : chunk) {
      const Pieces pieces = cut(column, bounds);
      for (size_t i = 0; i < batches.size(); ++i) {
        if (PyDict_SetItem(batches[i].ptr(), name.ptr(), pieces[i].ptr()) < 0) throw nb::python_error();
      }
    }
    nb::list all;
    for (nb::object& batch : batches) all.append(batch);
    return all;
  }

 private:
  Pieces cut(nb::handle column, const Bounds& bounds) const {
    if (column.is_none()) return Pieces(bounds.size() - 1, nb::none());
    if (column.type().is(ragged_)) return cut_ragged(column, bounds);
    if (column.type().is(strings_)) return cut_strings(column, bounds);
    if (column.type().is(sparse_)) return cut_sparse(column, bounds);
    if (PyList_CheckExact(column.ptr())) {
      expect(nb::len(column) + 1 == bounds.size(), "a list holds a column for each batch");
      return nb::cast<Pieces>(column);
    }
    const bool is_plain = PyArray_CheckExact(column.ptr()) && PyArray_NDIM(as_array(column)) > 0;
    expect(bounds.back() <= static_cast<int64_t>(nb::len(column)), "a column is too short");
    Pieces pieces(bounds.size() - 1);
    for (size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = is_plain ? rows_of(column, bounds[i], bounds[i + 1])
                           : made(PySequence_GetSlice(column.ptr(), bounds[i], bounds[i + 1]));
    }
    return pieces;
  }

  // Each batch's own offsets, which start from 0, and the bounds of the batches among the values.
  static std::pair<Pieces, Bounds> cut_offsets(nb::handle given, const Bounds& bounds) {
    const auto held = nb::cast<In<int64_t>>(given);
    const Ints offsets = view(held);
    expect(bounds.back() < static_cast<int64_t>(offsets.size), "a column is too short");
    Bounds inner;
    for (int64_t bound : bounds) inner.push_back(offsets[bound]);
    expect_offsets({inner.data(), inner.size()}, INT64_MAX);
    const nb::object all = new_ints(bounds.back() - bounds[0] + bounds.size() - 1, false, [&](int64_t* out) {
      for (size_t i = 0; i + 1 < bounds.size(); ++i) {
        const uint64_t first = inner[i];
        for (int64_t row = bounds[i]; row <= bounds[i + 1]; ++row) *out++ = offsets[row] - first;
      }
    });
    Pieces pieces(bounds.size() - 1);
    for (size_t i = 0; i < pieces.size(); ++i)
      pieces[i] = rows_of(all, bounds[i] - bounds[0] + i, bounds[i + 1] - bounds[0] + i + 1);
    return {std::move(pieces), std::move(inner)};
  }

  Pieces cut_ragged(nb::handle column, const Bounds& bounds) const {
    const auto [offsets, inner] = cut_offsets(column.attr(offsets_), bounds);
    return instances(ragged_, {{values_, cut(column.attr(values_), inner)},
                               {offsets_, offsets},
                               {shapes_, cut(column.attr(shapes_), bounds)}});
  }

  Pieces cut_sparse(nb::handle column, const Bounds& bounds) const {
    const auto [offsets, inner] = cut_offsets(column.attr(offsets_), bounds);
    return instances(sparse_, {{indices_, cut(column.attr(indices_), inner)},
                               {values_, cut(column.attr(values_), inner)},
                               {offsets_, offsets},
                               {size_, Pieces(offsets.size(), column.attr(size_))}});
  }

  Pieces cut_strings(nb::handle column, const Bounds& bounds) const {
    const auto shape = nb::cast<std::vector<int64_t>>(column.attr(shape_));
    expect(!shape.empty() && bounds.back() <= shape[0], "a column is too short");
    Bounds strings = bounds;
    for (size_t axis = 1; axis < shape.size(); ++axis) scale(strings, shape[axis]);
    // Strings that are all of one size have that size in place of their offsets.
    const nb::object stored = column.attr(stored_offsets_);
    Pieces offsets(bounds.size() - 1, stored), shapes(offsets.size());
    Bounds inner = strings;
    if (nb::isinstance<nb::int_>(stored)) {
      scale(inner, nb::cast<int64_t>(stored));
    } else {
      std::tie(offsets, inner) = cut_offsets(stored, strings);
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      shapes[i] = uncollected(made(PyTuple_New(shape.size())));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        nb::int_ side(axis ? shape[axis] : bounds[i + 1] - bounds[i]);
        PyTuple_SET_ITEM(shapes[i].ptr(), axis, side.release().ptr());
      }
    }
    return instances(strings_, {{data_, cut(column.attr(data_), inner)},
                                {stored_offsets_, offsets},
                                {dtype_, Pieces(shapes.size(), column.attr(dtype_))},
                                {shape_, shapes}});
  }

  static void scale(Bounds& bounds, int64_t factor) {
    for (int64_t& bound : bounds)
      expect(factor >= 0 && !__builtin_mul_overflow(bound, factor, &bound), "bad size");
  }

  // An object for each batch, with these attributes. Its `__init__` would only set them, and more slowly.
  using Attribute = std::pair<nb::handle, const Pieces&>;
  static Pieces instances(nb::handle kind, std::initializer_list<Attribute> attributes) {
    auto* const type = reinterpret_cast<PyTypeObject*>(kind.ptr());
    Pieces objects(attributes.begin()->second.size());
    for (nb::object& object : objects) object = uncollected(made(type->tp_alloc(type, 0)));
    for (const auto& [name, values] : attributes) {
      const nb::object slot = kind.attr(name);
      const descrsetfunc set = Py_TYPE(slot.ptr())->tp_descr_set;
      expect(set != nullptr, "an attribute has no slot");
      for (size_t i = 0; i < objects.size(); ++i) {
        if (set(slot.ptr(), objects[i].ptr(), values[i].ptr()) < 0) throw nb::python_error();
      }
    }
    return objects;
  }

  static nb::object name(const char* text) { return made(PyUnicode_InternFromString(text)); }

  const nb::object ragged_, strings_, sparse_;
  const nb::object values_ = name("values"), offsets_ = name("offsets"), shapes_ = name("shapes"),
                   indices_ = name("indices"), size_ = name("size"), data_ = name("data"),
                   stored_offsets_ = name("_offsets"), dtype_ = name("dtype"), shape_ = name("shape");
};

// `items` holds padded rows end to end. Batch `i` is a view of the next `sizes[i]` rows, of `lengths[i]`
// items.
nb::list cut_padded(nb::handle items, In<int64_t> given_sizes, In<int64_t> given_lengths) {
  const Ints sizes = view(given_sizes), lengths = view(given_lengths);
  expect(PyArray_CheckExact(items.ptr()) && PyArray_IS_C_CONTIGUOUS(as_array(items)),
         "items must be an array");
  PyArrayObject* const array = as_array(items);
  const int axes = PyArray_NDIM(array);
  expect(axes > 0 && axes < NPY_MAXDIMS && sizes.size == lengths.size, "each batch needs a length");
  npy_intp shape[NPY_MAXDIMS];
  std::copy_n(PyArray_DIMS(array), axes, shape + 1);
  const int64_t count = PyArray_DIM(array, 0), item_bytes = count ? PyArray_NBYTES(array) / count : 0;
  nb::list batches;
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size; ++i) {
    int64_t taken;
    const bool overflows = __builtin_mul_overflow(sizes[i], lengths[i], &taken);
    expect(sizes[i] >= 0 && lengths[i] >= 0 && !overflows && taken <= count - start, "too few items");
    shape[0] = sizes[i], shape[1] = lengths[i];
    batches.append(view_of(items, start * item_bytes, axes + 1, shape, nullptr));
    start += taken;
  }
  return batches;
}

// Python's strings, or its bytes.
nb::list list_of_strings(Bytes data, Ints offsets, bool as_text) {
  expect_offsets(offsets, data.size);
  const nb::object strings = made(PyList_New(offsets.size - 1));
  for (size_t i = 0; i + 1 < offsets.size; ++i) {
    const char* const start = reinterpret_cast<const char*>(data.data) + offsets[i];
    const Py_ssize_t size = offsets[i + 1] - offsets[i];
    PyObject* const string =
        as_text ? PyUnicode_DecodeUTF8(start, size, nullptr) : PyBytes_FromStringAndSize(start, size);
    PyList_SET_ITEM(strings.ptr(), i, made(string).release().ptr());
  }
  return nb::borrow<nb::list>(strings);
}

}  // namespace

void bind_batches(nb::module_& module) {
  nb::class_<Cutter>(module, "Cutter")
      .def(nb::init<nb::type_object, nb::type_object, nb::type_object>())
      .def("batches", &Cutter::batches);

  module.def("pad_rows",
             [](In<uint8_t> items, In<uint8_t> filling, In<int64_t> offsets, In<int64_t> widths, bool left) {
               const Padding padding = {view(items), view(filling), view(offsets), view(widths), left};
               const size_t size = padding.result_bytes();
               Buffer out;
               unlocked(size >= kManyBytes, [&] { padding.write(out.room(size)); });
               out.advance(size);
               return to_numpy<uint8_t>(out);
             });

  module.def("cut_padded", cut_padded);

  module.def("expand_ranges", [](In<int64_t> given_starts, In<int64_t> given_lengths) {
    const Ints starts = view(given_starts), lengths = view(given_lengths);
    expect(starts.size == lengths.size, "each range needs a length");
    size_t total = 0;
    for (int64_t length : lengths) {
      expect(static_cast<size_t>(length) <= SIZE_MAX / 64 - total, "a length is negative or too large");
      total += length;
    }
    return new_ints(total, total >= kManyBytes, [&](int64_t* out) {
      for (size_t i = 0; i < starts.size; ++i) {
        const uint64_t start = starts[i], length = lengths[i];
        for (uint64_t at = 0; at < length; ++at) *out++ = start + at;
      }
    });
  });

  module.def("list_of_strings", [](In<uint8_t> data, In<int64_t> offsets, bool as_text) {
    return list_of_strings(view(data), view(offsets), as_text);
  });

  module.def("list_of_lists", [](nb::list values, In<int64_t> given) {
    const Ints offsets = view(given);
    expect_offsets(offsets, values.size());
    const nb::object lists = made(PyList_New(offsets.size - 1));
    for (size_t i = 0; i + 1 < offsets.size; ++i) {
      nb::object row = uncollected(made(PyList_GetSlice(values.ptr(), offsets[i], offsets[i + 1])));
      PyList_SET_ITEM(lists.ptr(), i, row.release().ptr());
    }
    return lists;
  });
}

}  // namespace shardfeed
