#include "doppio/quantizer.h"

#include <string>
#include <utility>
#include <vector>

#include "python/native/arrays.h"
#include "python/native/model.h"
#include "python/native/running.h"

namespace doppio::python {
namespace {

QuantizerOptions MakeOptions(int embedding_bits, const nb::dict& table_bits,
                             std::vector<std::string> skip, bool min_max,
                             std::optional<double> max_error, bool even_if_slower) {
  QuantizerOptions options{.embedding_bits = embedding_bits,
                           .skip = std::move(skip),
                           .calibration = min_max ? Calibration::kMinMax : Calibration::kRobust,
                           .max_error = max_error,
                           .even_if_slower = even_if_slower};
  for (const auto [table, bits] : table_bits) {
    options.table_bits[nb::cast<std::string>(table)] = nb::cast<int>(bits);
  }
  return options;
}

// Copies, since an iterator may reuse its arrays.
std::vector<TensorMap> Collect(nb::handle requests, const InputSpecs& specs) {
  std::vector<TensorMap> all;
  for (const nb::handle request : requests) {
    all.push_back(Inputs(request, specs).Copies());
    CheckSignals();
  }
  return all;
}

void LetSignalsCancel(size_t /*done*/, size_t /*total*/) {
  const nb::gil_scoped_acquire gil;
  CheckSignals();
}

// `inputs` names the blobs that samples supply. Returns the new model, and the report as text, JSON
// and HTML.
nb::tuple Quantize(const LoadedModel& given, const std::vector<std::string>& inputs,
                   nb::handle sample_requests, nb::handle validation_requests,
                   const std::string& labels, QuantizerOptions options) {
  LoadedModel loaded = given.WithInputs(inputs);
  loaded.options = given.options;  // A sample may have tensors that are no inputs.
  const Model& model = loaded.Net();
  const InputSpecs specs(loaded.InferSignature().inputs);
  const std::vector<TensorMap> samples = Collect(sample_requests, specs);
  const std::vector<TensorMap> validation = Collect(validation_requests, specs);
  options.outputs = loaded.options.outputs;
  options.workspace = loaded.options.workspace;
  options.progress = LetSignalsCancel;
  QuantizedModel result;
  QuantizationReport report;
  WithoutGil([&] {
    result = QuantizeModel(model, samples, options);
    report = ReportQuantization(model, result, validation.empty() ? samples : validation,
                                {labels, !validation.empty(), options.workspace, options.progress});
  });
  return nb::make_tuple(LoadedModel{std::move(result.model), loaded.options}, report.ToText(),
                        report.ToJson(), report.ToHtml());
}

}  // namespace

void BindQuantizer(nb::module_& module) {
  nb::class_<QuantizerOptions>(module, "QuantizerOptions")
      .def(nb::new_(&MakeOptions), nb::arg("embedding_bits"), nb::arg("table_bits"),
           nb::arg("skip"), nb::arg("min_max"), nb::arg("max_error").none(),
           nb::arg("even_if_slower"));
  module.def("quantize", &Quantize);
}

}  // namespace doppio::python
