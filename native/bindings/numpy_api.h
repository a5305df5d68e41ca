// NumPy's own C interface, which arrays.cpp loads for every file that includes this.
#pragma once

#include "convert.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL shardfeed_numpy
#include <numpy/arrayobject.h>

namespace shardfeed {

// Takes over a new reference, or throws the error that its absence stands for.
template <class Object>
nb::object made(Object* object) {
  if (!object) throw nb::python_error();
  return nb::steal(reinterpret_cast<PyObject*>(object));
}

}  // namespace shardfeed
