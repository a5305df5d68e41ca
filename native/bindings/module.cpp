// The module `_core`, and what all its parts need: memory and faults.
#include "convert.h"

namespace shardfeed {

void bind_framing(nb::module_& module);
void bind_gather(nb::module_& module);
void bind_parsing(nb::module_& module);
void bind_messages(nb::module_& module);
void bind_encoding(nb::module_& module);
void bind_images(nb::module_& module);
void bind_orders(nb::module_& module);
void bind_pieces(nb::module_& module);

namespace {

void bind_memory(nb::module_& module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Memory::lend)}, {0, nullptr}};
  nb::class_<Memory>(module, "_Memory", nb::type_slots(slots));
  const auto library = nb::module_::import_("numpy");
  auto dtype = [&](const char* name) { return library.attr("dtype")(name).release(); };
  numpy = {nb::object(library.attr("frombuffer")).release(), dtype("uint8"), dtype("float32"),
           dtype("int64")};
}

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
  shardfeed::bind_memory(module);
  shardfeed::bind_faults(module);
  shardfeed::bind_framing(module);
  shardfeed::bind_gather(module);
  shardfeed::bind_parsing(module);
  shardfeed::bind_messages(module);
  shardfeed::bind_encoding(module);
  shardfeed::bind_images(module);
  shardfeed::bind_orders(module);
  shardfeed::bind_pieces(module);
}
