// Making arrays through NumPy's own C interface. A wide batch has hundreds, and both `numpy.frombuffer` and
// nanobind add objects to each. nanobind's int64 would not be `numpy.int64` to `isinstance`, either.
#include "numpy_api.h"

namespace shardfeed {
namespace {

// An array's `base`. NumPy asks it, as a buffer, whether the array may be made writable.
struct Owner {
  PyObject head;
  Memory memory;

  static int lend(PyObject* self, Py_buffer* loan, int flags) {
    const Memory& memory = reinterpret_cast<Owner*>(self)->memory;
    void* data = const_cast<uint8_t*>(memory.bytes.data);
    return PyBuffer_FillInfo(loan, self, data, memory.bytes.size, memory.shared != nullptr, flags);
  }

  static void destroy(PyObject* self) {
    PyTypeObject* const type = Py_TYPE(self);
    reinterpret_cast<Owner*>(self)->memory.~Memory();
    PyObject_Free(self);
    Py_DECREF(type);
  }
};

PyTypeObject* owner_type;  // Set when the module loads, and never released.

}  // namespace

nb::object flat_array(Memory memory, size_t value_bytes) {
  const int type = value_bytes == 1 ? NPY_UINT8 : value_bytes == 4 ? NPY_FLOAT32 : NPY_INT64;
  npy_intp count = memory.bytes.size / value_bytes;
  const int flags = memory.shared ? NPY_ARRAY_CARRAY_RO : NPY_ARRAY_CARRAY;
  void* const data = const_cast<uint8_t*>(memory.bytes.data);
  nb::object array = made(PyArray_New(&PyArray_Type, 1, &count, type, nullptr, data, 0, flags, nullptr));
  nb::object owner = made(PyObject_New(Owner, owner_type));
  new (&reinterpret_cast<Owner*>(owner.ptr())->memory) Memory(std::move(memory));
  if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.release().ptr()) < 0)
    throw nb::python_error();
  return array;
}

void bind_arrays() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Owner::lend)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(Owner::destroy)},
                                {0, nullptr}};
  static PyType_Spec spec = {"shardfeed._core._Memory", sizeof(Owner), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  owner_type = reinterpret_cast<PyTypeObject*>(made(PyType_FromSpec(&spec)).release().ptr());
}

}  // namespace shardfeed
