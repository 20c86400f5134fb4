#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <string>
#include <string_view>

// What all files of the extension module `doppio._native` share. The module is private to the
// package, and python/doppio/_native.pyi lists what it has.

namespace nanobind::detail {

// Names, paths and messages need not be UTF-8. A string is taken from str or bytes, and other bytes
// travel through str as lone surrogates, as they do in Python's own file names.
template <>
struct type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    object encoded;
    if (PyUnicode_Check(source.ptr())) {
      Py_ssize_t size = 0;
      if (const char* text = PyUnicode_AsUTF8AndSize(source.ptr(), &size)) {
        value.assign(text, static_cast<size_t>(size));
        return true;
      }
      PyErr_Clear();
      source = encoded = steal(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
      PyErr_Clear();
    }
    if (!source.is_valid() || !PyBytes_Check(source.ptr())) return false;
    const auto content = borrow<bytes>(source);
    value.assign(content.c_str(), content.size());
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()),
                                "surrogateescape");
  }
};

}  // namespace nanobind::detail

namespace doppio::python {

namespace nb = nanobind;

inline std::string_view View(const nb::bytes& content) { return {content.c_str(), content.size()}; }
inline nb::bytes Bytes(std::string_view content) {
  return nb::bytes(content.data(), content.size());
}

void BindArrays(nb::module_& module);
void BindRunning(nb::module_& module);
void BindModel(nb::module_& module);
void BindPredictor(nb::module_& module);
void BindWorkspace(nb::module_& module);
void BindFiles(nb::module_& module);
void BindQuantizer(nb::module_& module);

}  // namespace doppio::python
