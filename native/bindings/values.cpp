// Keeping the values of records that come one at a time. Nearly all are like those before them, and Python
// takes ten times as long to see that as to encode them. Nothing here refuses a value or learns from one:
// whatever is in doubt goes back to `_sources/builder.py`, which has the rules.
#include <algorithm>
#include <cmath>

#define NO_IMPORT_ARRAY
#include "numpy_api.h"

namespace shardfeed {
namespace {

using Shape = std::vector<npy_intp>;

constexpr npy_intp kMostValues = 1 << 22;  // Beside so many, Python's time does not count.
constexpr int kDeepestNesting = 16;

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }
PyArray_Descr* as_descr(nb::handle dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }

bool is_listed(PyObject* value) { return PyList_CheckExact(value) || PyTuple_CheckExact(value); }

bool is_absent(PyObject* value) {
  return value == Py_None || (is_listed(value) && !PySequence_Fast_GET_SIZE(value));
}

nb::object empty_array(nb::handle dtype, int rank, const npy_intp* shape) {
  return made(PyArray_Empty(rank, shape, as_descr(dtype.inc_ref()), 0));
}

// The size of text in UTF-8, or -1 if it has a lone surrogate.
int64_t utf8_size(PyObject* text) {
  int64_t size = PyUnicode_GET_LENGTH(text);
  if (PyUnicode_IS_ASCII(text)) return size;
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) {
    const Py_UCS4 code = PyUnicode_READ_CHAR(text, i);
    if (Py_UNICODE_IS_SURROGATE(code)) return -1;
    size += (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  }
  return size;
}

// Calls `visit` with each item of nested lists. False if they lack this shape, or if `visit` gives false.
template <class Visit>
bool each_item(PyObject* value, const npy_intp* shape, size_t rank, Visit& visit) {
  if (!rank) return visit(value);
  if (!is_listed(value) || PySequence_Fast_GET_SIZE(value) != *shape) return false;
  for (npy_intp i = 0; i < *shape; ++i) {
    PyObject* const item = PySequence_Fast_GET_ITEM(value, i);
    if (!(rank == 1 ? visit(item) : each_item(item, shape + 1, rank - 1, visit))) return false;
  }
  return true;
}

// A value that nobody can change any more, or no object if it is not usual.
struct Kept {
  nb::object value;
  int64_t bytes = 0;
};

// The values that tell nothing new of a feature. `Usual` in `_sources/usual.py` describes the fields.
class UsualFeature {
 public:
  UsualFeature(nb::handle usual, nb::list data, nb::list rows)
      : may_be_absent(nb::cast<bool>(usual.attr("may_be_absent"))),
        dtype_(usual.attr("dtype")),
        classes_(usual.attr("classes")),
        shape_(nb::cast<Shape>(usual.attr("shape"))),
        is_cast_(nb::cast<bool>(usual.attr("is_cast"))),
        lowest_(nb::cast<int64_t>(usual.attr("lowest"))),
        highest_(nb::cast<int64_t>(usual.attr("highest"))),
        data_(data),
        rows_(rows) {
    expect(shape_.size() <= NPY_MAXDIMS, "too many dimensions");
    expect(classes_.is_none() || PyDict_CheckExact(classes_.ptr()), "classes are a dict");
    if (PyArray_DescrCheck(dtype_.ptr())) {
      kind_ = as_descr(dtype_)->kind;
      item_bytes_ = nb::cast<int64_t>(dtype_.attr("itemsize"));
    } else if (!dtype_.is_none()) {
      kind_ = dtype_.is(nb::handle(&PyUnicode_Type)) ? kText : kByteString;
    }
  }

  // Without `copies`, an array stays the caller's.
  Kept kept(nb::handle given, bool copies) const {
    PyObject* const value = given.ptr();
    if (!kind_) return {};
    if (is_listed(value)) return from_lists(value);
    if (PyArray_CheckExact(value)) return is_string() ? Kept{} : from_array(given, copies);
    if (!shape_.empty()) return {};
    if (is_string()) {
      if (string_bytes(value) < 0) return {};
      return {nb::borrow(given), static_cast<int64_t>(nb::len(given))};
    }
    if (!classes_.is_none() && PyUnicode_CheckExact(value)) {
      PyObject* const number = PyDict_GetItem(classes_.ptr(), value);
      return number ? from_number(number) : Kept{};
    }
    return from_number(value);
  }

  void append(nb::handle value, nb::handle row) {
    data_.append(value);
    rows_.append(row);
  }

  bool may_be_absent;
  uint64_t last_record = 0;  // The last that named it.

 private:
  static constexpr char kText = 'U', kByteString = 'S';

  bool is_string() const { return kind_ == kText || kind_ == kByteString; }

  // -1 for anything but a string of this feature's type.
  int64_t string_bytes(PyObject* value) const {
    if (kind_ == kText) return PyUnicode_CheckExact(value) ? utf8_size(value) : -1;
    return PyBytes_CheckExact(value) ? PyBytes_GET_SIZE(value) : -1;
  }

  bool has_usual_shape(const npy_intp* shape, size_t rank) const {
    if (rank != shape_.size()) return false;
    npy_intp count = 1;
    for (size_t axis = 0; axis < rank; ++axis) {
      if ((shape_[axis] >= 0 && shape_[axis] != shape[axis]) || shape[axis] > kMostValues) return false;
      if ((count *= shape[axis]) > kMostValues) return false;
    }
    return true;
  }

  // Each `put` writes one number in the feature's type, or gives false.
  bool put(double number, uint8_t* to) const {
    if (kind_ != 'f' || (item_bytes_ != 4 && item_bytes_ != 8)) return false;
    if (item_bytes_ == 8) {
      store(to, number);
      return true;
    }
    const auto rounded = static_cast<float>(number);
    store(to, rounded);
    return rounded == number || std::isnan(number) || (is_cast_ && std::isfinite(rounded));
  }

  bool put(int64_t number, uint8_t* to) const {
    if (number < lowest_ || number > highest_) return false;
    if (kind_ == 'f') return put(static_cast<double>(number), to);
    if (kind_ != 'i' && kind_ != 'u') return false;
    if (item_bytes_ == 8) {
      store(to, number);
    } else {
      std::memcpy(to, &number, std::min<size_t>(item_bytes_, sizeof number));
    }
    return true;
  }

  bool put(PyObject* number, uint8_t* to) const {
    if (PyFloat_CheckExact(number)) return put(PyFloat_AS_DOUBLE(number), to);
    if (PyLong_CheckExact(number)) {
      int overflow = 0;
      const int64_t whole = PyLong_AsLongLongAndOverflow(number, &overflow);
      return !overflow && put(whole, to);
    }
    if (!PyBool_Check(number) || kind_ != 'b') return false;
    *to = number == Py_True;
    return true;
  }

  Kept from_number(PyObject* number) const {
    uint8_t unused[8];
    // A label has to be looked at, whatever its type.
    const bool is_own_type = Py_TYPE(number) == as_descr(dtype_)->typeobj && classes_.is_none();
    if (is_own_type || put(number, unused)) return {nb::borrow(number), item_bytes_};
    if (!PyArray_IsScalar(number, Number)) return {};
    return from_array(made(PyArray_FromScalar(number, nullptr)), false);
  }

  Kept from_array(nb::handle given, bool copies) const {
    PyArrayObject* const array = as_array(given);
    if (!has_usual_shape(PyArray_DIMS(array), PyArray_NDIM(array))) return {};
    const bool is_own_type = PyArray_EquivTypes(PyArray_DESCR(array), as_descr(dtype_));
    const int64_t count = PyArray_SIZE(array), bytes = count * item_bytes_;
    if (is_own_type && classes_.is_none()) {
      if (!copies) return {nb::borrow(given), bytes};
      if (!PyArray_IS_C_CONTIGUOUS(array)) return {made(PyArray_NewCopy(array, NPY_CORDER)), bytes};
      nb::object copy = empty_array(dtype_, PyArray_NDIM(array), PyArray_DIMS(array));
      if (bytes) std::memcpy(PyArray_DATA(as_array(copy)), PyArray_DATA(array), bytes);
      return {std::move(copy), bytes};
    }
    const bool is_float = PyArray_ISFLOAT(array), is_wide = PyArray_ITEMSIZE(array) == 8;
    if (!(is_cast_ || is_own_type) || !is_wide || !(is_float || PyArray_ISSIGNED(array))) return {};
    if (!PyArray_IS_C_CONTIGUOUS(array) || !PyArray_ISNOTSWAPPED(array)) return {};
    nb::object cast = empty_array(dtype_, PyArray_NDIM(array), PyArray_DIMS(array));
    const auto* from = static_cast<const uint8_t*>(PyArray_DATA(array));
    auto* to = static_cast<uint8_t*>(PyArray_DATA(as_array(cast)));
    for (int64_t i = 0; i < count; ++i, from += 8, to += item_bytes_) {
      if (!(is_float ? put(load<double>(from), to) : put(load<int64_t>(from), to))) return {};
    }
    return {std::move(cast), bytes};
  }

  // Strings become an array of objects.
  Kept from_lists(PyObject* lists) const {
    npy_intp shape[NPY_MAXDIMS];
    const size_t rank = shape_.size();
    PyObject* first = lists;
    for (size_t axis = 0; axis < rank; ++axis) {
      if (!is_listed(first) || !(shape[axis] = PySequence_Fast_GET_SIZE(first))) return {};
      first = PySequence_Fast_GET_ITEM(first, 0);
    }
    if (!rank || !has_usual_shape(shape, rank)) return {};
    Kept kept = {is_string() ? made(PyArray_SimpleNew(rank, shape, NPY_OBJECT))
                             : empty_array(dtype_, rank, shape)};
    auto* to = static_cast<uint8_t*>(PyArray_DATA(as_array(kept.value)));
    auto put_number = [&](PyObject* item) { return put(item, std::exchange(to, to + item_bytes_)); };
    auto put_string = [&](PyObject* item) {
      const int64_t bytes = string_bytes(item);
      if (bytes < 0) return false;
      store(std::exchange(to, to + sizeof item), Py_NewRef(item));
      kept.bytes += bytes;
      return true;
    };
    if (is_string()) return each_item(lists, shape, rank, put_string) ? kept : Kept{};
    kept.bytes = PyArray_NBYTES(as_array(kept.value));
    return each_item(lists, shape, rank, put_number) ? kept : Kept{};
  }

  nb::object dtype_, classes_;
  Shape shape_;
  bool is_cast_;
  int64_t lowest_, highest_;
  nb::list data_, rows_;
  char kind_ = 0;  // NumPy's letter, or 0 if no value is usual.
  int64_t item_bytes_ = 0;
};

class UsualRecords {
 public:
  UsualRecords(nb::callable as_numpy, int64_t most_bytes) : as_numpy_(as_numpy), most_bytes_(most_bytes) {}

  void describe(nb::str name, nb::handle usual, nb::list data, nb::list rows) {
    UsualFeature feature(usual, data, rows);
    required_ += !feature.may_be_absent;
    if (places_.contains(name)) {
      UsualFeature& old = features_[nb::cast<size_t>(places_[name])];
      required_ -= !old.may_be_absent;
      old = std::move(feature);
    } else {
      places_[name] = features_.size();
      features_.push_back(std::move(feature));
    }
  }

  int64_t add(nb::handle record, nb::handle row) {
    Found found = {++records_};
    found.values.reserve(PyDict_CheckExact(record.ptr()) ? PyDict_GET_SIZE(record.ptr()) : 0);
    if (!find(record, nb::handle(), 0, found) || found.required != required_) return -1;
    if (found.bytes > most_bytes_) return -1;
    for (auto& [place, value] : found.values) features_[place].append(value, row);
    return found.bytes;
  }

 private:
  struct Found {
    uint64_t record;
    std::vector<std::pair<size_t, nb::object>> values = {};
    size_t required = 0;
    int64_t bytes = 0;
  };

  // The names in a nested dict start with `prefix`.
  bool find(nb::handle record, nb::handle prefix, int depth, Found& found) {
    if (!PyDict_CheckExact(record.ptr()) || depth > kDeepestNesting) return false;
    PyObject *key, *given;
    for (Py_ssize_t at = 0; PyDict_Next(record.ptr(), &at, &key, &given);) {
      if (!PyUnicode_CheckExact(key)) return false;
      const nb::object value = nb::borrow(given);
      const nb::object name = prefix ? made(PyUnicode_Concat(prefix.ptr(), key)) : nb::borrow(key);
      PyObject* const place = PyDict_GetItem(places_.ptr(), name.ptr());
      const bool is_usual =
          place ? keep(PyLong_AsSize_t(place), value, found) : find(value, name + slash_, depth + 1, found);
      if (!is_usual) return false;
    }
    return true;
  }

  bool keep(size_t place, nb::handle value, Found& found) {
    if (std::exchange(features_[place].last_record, found.record) == found.record) return false;
    if (is_absent(value.ptr())) return features_[place].may_be_absent;
    Kept kept = features_[place].kept(value, true);
    if (!kept.value) {
      const nb::object array = as_numpy_(value);
      if (!array.is(value)) kept = features_[place].kept(array, true);
    }
    if (!kept.value) return false;
    found.values.emplace_back(place, std::move(kept.value));
    found.bytes += kept.bytes;
    found.required += !features_[place].may_be_absent;
    return true;
  }

  nb::callable as_numpy_;
  int64_t most_bytes_;
  nb::str slash_ = nb::str("/");
  nb::dict places_;
  std::vector<UsualFeature> features_;
  size_t required_ = 0;  // The features that may not be absent.
  uint64_t records_ = 0;
};

size_t add_usual_values(nb::list items, size_t row, nb::handle usual, nb::list data, nb::list rows) {
  UsualFeature feature(usual, data, rows);
  for (; row < items.size(); ++row) {
    const nb::object item = items[row];
    if (feature.may_be_absent && is_absent(item.ptr())) continue;
    const Kept kept = feature.kept(item, false);
    if (!kept.value) break;
    feature.append(kept.value, nb::int_(row));
  }
  return row;
}

nb::tuple join_arrays(nb::list arrays, nb::handle dtype, int rank) {
  expect(PyArray_DescrCheck(dtype.ptr()) && !nb::cast<bool>(dtype.attr("hasobject")), "a type of numbers");
  std::vector<nb::object> parts;
  Buffer shapes;
  npy_intp count = 0;
  for (nb::handle given : arrays) {
    expect(PyArray_Check(given.ptr()) && PyArray_NDIM(as_array(given)) == rank, "arrays of one rank");
    PyArrayObject* const array = as_array(given);
    const bool is_ready = PyArray_DESCR(array) == as_descr(dtype) && PyArray_IS_C_CONTIGUOUS(array);
    parts.push_back(is_ready ? nb::borrow(given)
                             : made(PyArray_FromArray(array, as_descr(dtype.inc_ref()),
                                                      NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_FORCECAST)));
    for (int axis = 0; axis < rank; ++axis) shapes.push<int64_t>(PyArray_DIM(array, axis));
    count += PyArray_SIZE(as_array(parts.back()));
  }
  nb::object flat = empty_array(dtype, 1, &count);
  char* to = PyArray_BYTES(as_array(flat));
  const char* const end = to + PyArray_NBYTES(as_array(flat));
  for (nb::handle part : parts) {
    const npy_intp bytes = PyArray_NBYTES(as_array(part));
    expect(bytes <= end - to, "an array changed while it was being joined");
    to = std::copy_n(PyArray_BYTES(as_array(part)), bytes, to);
  }
  return nb::make_tuple(flat, to_numpy(shapes));
}

}  // namespace

void bind_values(nb::module_& module) {
  nb::class_<UsualRecords>(module, "UsualRecords")
      .def(nb::init<nb::callable, int64_t>())
      .def("describe", &UsualRecords::describe)
      .def("add", &UsualRecords::add, nb::arg().none(), nb::arg());
  module.def("add_usual_values", &add_usual_values);
  module.def("join_arrays", &join_arrays);
}

}  // namespace shardfeed
