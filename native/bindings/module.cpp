// The module `_core`, and the faults that all its parts throw.
#include "convert.h"

namespace shardfeed {

void bind_arrays();
void bind_array_files(nb::module_& module);
void bind_batches(nb::module_& module);
void bind_framing(nb::module_& module);
void bind_gather(nb::module_& module);
void bind_parsing(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_encoding(nb::module_& module);
void bind_images(nb::module_& module);
void bind_orders(nb::module_& module);
void bind_pieces(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_values(nb::module_& module);

namespace {

void bind_faults(nb::module_& module) {
  static const nb::handle type = PyErr_NewException("shardfeed._core.Fault", nullptr, nullptr);
  module.attr("Fault") = type;
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Fault& fault) {
      PyErr_SetObject(type.ptr(),
                      nb::make_tuple(fault.code, fault.row, fault.number, to_python(fault.name)).ptr());
    }
  });
}

}  // namespace
}  // namespace shardfeed

NB_MODULE(_core, module) {
  // Daemon threads may still hold objects at exit, which is no leak.
  nb::set_leak_warnings(false);
  shardfeed::bind_arrays();
  shardfeed::bind_faults(module);
  shardfeed::bind_array_files(module);
  shardfeed::bind_batches(module);
  shardfeed::bind_framing(module);
  shardfeed::bind_gather(module);
  shardfeed::bind_parsing(module);
  shardfeed::bind_messages(module);
  shardfeed::bind_encoding(module);
  shardfeed::bind_images(module);
  shardfeed::bind_orders(module);
  shardfeed::bind_pieces(module);
  shardfeed::bind_tables(module);
  shardfeed::bind_values(module);
}
