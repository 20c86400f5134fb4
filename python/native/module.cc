#include <exception>
#include <string>

#include "doppio/detail/simd.h"
#include "doppio/error.h"
#include "doppio/limits.h"
#include "doppio/plugin.h"
#include "doppio/schema.h"
#include "doppio/version.h"
#include "python/native/binding.h"

namespace doppio::python {
namespace {

const char* ClassName(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidInput:
      return "InvalidInput";
    case ErrorKind::kInvalidModel:
      return "InvalidModel";
    case ErrorKind::kUnsupported:
      return "Unsupported";
    case ErrorKind::kOutOfResources:
      return "OutOfResources";
    case ErrorKind::kIo:
      return "IoError";
    case ErrorKind::kCancelled:
      return "Cancelled";
    case ErrorKind::kOther:
      break;
  }
  return "Error";
}

void RaiseInPython(const std::exception_ptr& thrown, void* errors) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::handle(static_cast<PyObject*>(errors)).attr(ClassName(error.kind()));
    const nb::object raised = type(Bytes(error.what()).attr("decode")("utf-8", "backslashreplace"));
    if (const auto* input = dynamic_cast<const InvalidInput*>(&error)) {
      raised.attr("_client_message") =
          Bytes(input->client_message()).attr("decode")("utf-8", "backslashreplace");
    }
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

// None if there is no such operator. Otherwise its documentation, and the pairs of an input and an
// output that may be one blob.
nb::object DescribeOperator(const std::string& name) {
  const Schema* const schema = FindSchema(name);
  if (schema == nullptr || (schema->traits & kInternal) != 0) return nb::none();
  nb::list in_place;
  for (const auto& [input, output] : schema->in_place)
    in_place.append(nb::make_tuple(input, output));
  return nb::make_tuple(schema->doc, in_place);
}

void Bind(nb::module_& module) {
  // Workspaces and results may rightly live until the interpreter ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(RaiseInPython,
                                    nb::module_::import_("doppio._errors").release().ptr());
  module.attr("version") = DOPPIO_VERSION;
  module.def("load_plugin", &LoadPlugin);
  module.def("simd_targets", &SimdTargets);
  module.def("use_simd_target", [](const std::string& name) { UseSimdTarget(name); });
  module.def("memory_in_use", &MemoryInUse);
  module.def("operator_names", &OperatorNames);
  module.def("describe_operator", &DescribeOperator);
  BindArrays(module);
  BindRunning(module);
  BindWorkspace(module);
  BindModel(module);
  BindPredictor(module);
  BindFiles(module);
  BindQuantizer(module);
}

}  // namespace
}  // namespace doppio::python

NB_MODULE(_native, module) { doppio::python::Bind(module); }
