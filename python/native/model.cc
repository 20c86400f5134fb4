#include "python/native/model.h"

#include <memory>
#include <utility>

#include "core/base/error_kind.h"
#include "core/inspect/check_report.h"
#include "core/io/conversion.h"
#include "core/io/paths.h"
#include "core/loading/assemble.h"
#include "core/loading/load_plan.h"
#include "core/platform/platform.h"
#include "doppio/detail/inspect.h"
#include "doppio/onnx.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/tensor_file.h"
#include "python/native/arrays.h"
#include "python/native/running.h"

namespace doppio::python {
namespace {

using Names = std::vector<std::string>;

// The path of a file, or else its content.
struct Source {
  explicit Source(const nb::handle value) {
    if (nb::isinstance<nb::bytes>(value)) {
      content = View(nb::borrow<nb::bytes>(value));
    } else {
      path = nb::cast<std::string>(value);
    }
  }

  std::string path;
  std::optional<std::string_view> content;
};

PredictorOptions MakeOptions(const WorkspaceOptions& workspace, Names inputs, Names outputs,
                             const Names& expected_inputs, bool partial_weights,
                             std::string backend, Names keep_back) {
  PredictorOptions options{.inputs = std::move(inputs),
                           .outputs = std::move(outputs),
                           .workspace = workspace,
                           .backend = {std::move(backend), std::move(keep_back)},
                           .partial_weights = partial_weights};
  for (const std::string& name : expected_inputs) options.expected_inputs.push_back({name});
  return options;
}

void Load(LoadedModel& loaded, const Source& net, const Source& init_net, const Names& weight_files,
          BlobMap weights) try {
  ModelFile file =
      net.content ? io::ParseModel(io::Input(*net.content), "") : ReadModelFile(net.path);
  if (init_net.content && !init_net.content->empty()) {
    DOPPIO_CHECK(file.init_net.ops.empty(), "the model has an init net, and so takes no other");
    file.init_net = ParseNet(*init_net.content);
  }
  const ModelPaths paths{.init_net = init_net.path, .weights = weight_files};
  const bool given = !weights.empty() || !weight_files.empty();
  for (auto& [name, blob] : weights) file.weights[name] = std::move(blob);
  if (file.plan) {
    const bool has_init_net = !paths.init_net.empty() || !file.init_net.ops.empty();
    loaded.model = LoadPlanWeights(file, paths, loaded.options);
    // The init net has drawn from the first stream, and the plan must not repeat its numbers.
    if (has_init_net) loaded.options.workspace.stream = ~loaded.options.workspace.stream;
    loaded.plan = std::move(file);
  } else {
    loading::WeightSources sources = loading::ReadParts(file, paths, loaded.options);
    loaded.model = loading::Assemble(std::move(file), sources, given, loaded.options);
  }
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

NetReport Check(const LoadedModel& loaded, const InspectOptions& options) {
  return loaded.plan ? CheckPlan(*loaded.plan, loaded.model, options)
                     : CheckNet(loaded.model, options);
}

InspectOptions InspectOptionsOf(const PredictorOptions& options) {
  return {.outputs = options.outputs,
          .backend = options.backend,
          .expected_inputs = options.expected_inputs};
}

// Returns `inspect(model, options)`, where the options have the types of the example's arrays.
template <class F>
auto Inspect(const LoadedModel& loaded, const nb::dict& example, const F& inspect) {
  const LoadedModel model = loaded.WithInputs(nb::cast<Names>(example.keys()));
  const Inputs inputs(example, InputSpecs(model.InferSignature().inputs));
  InspectOptions options = InspectOptionsOf(model.options);
  for (const auto& [name, tensor] : inputs.tensors()) options.input_types[name] = tensor.type();
  decltype(inspect(model, options)) result;
  WithoutGil([&] { result = inspect(model, options); });
  return result;
}

void Save(const LoadedModel& loaded, const std::string& net, const std::string& weights) {
  const FileFormat format = FormatOfPath(net);
  DOPPIO_CHECK(format == FileFormat::kText || format == FileFormat::kBinary,
               "expected a name that ends in .pbtxt or .pb but got ", Quoted(net));
  DOPPIO_CHECK(!io::IsSameFile(net, weights), "the net and the weights need two files");
  platform::WriteAllOrNone([&] {
    WriteBlobs(weights, loaded.Net().weights);
    WriteNet(net, loaded.Net().net, format);
  });
}

}  // namespace

const Model& LoadedModel::Net() const {
  DOPPIO_CHECK_AS(kUnsupported, !plan, "this needs a net, but the model is a plan");
  return model;
}

LoadedModel LoadedModel::WithInputs(const Names& names) const {
  LoadedModel copy = *this;
  for (const std::string& name : names) {
    copy.model.weights.erase(name);
    copy.options.inputs.push_back(name);
  }
  return copy;
}

Signature LoadedModel::InferSignature() const {
  const NetReport report = Check(*this, InspectOptionsOf(options));
  Signature signature;
  for (const auto& [blobs, specs] : {std::pair(&report.inputs, &signature.inputs),
                                     std::pair(&report.outputs, &signature.outputs)}) {
    for (const NetReport::BlobInfo& blob : *blobs) specs->emplace_back(blob.spec).name = blob.name;
  }
  return signature;
}

void BindModel(nb::module_& module) {
  nb::class_<PredictorOptions>(module, "PredictorOptions").def(nb::new_(&MakeOptions));
  nb::class_<LoadedModel>(module, "Model")
      .def(nb::new_([](nb::handle net, nb::handle init_net, const Names& weight_files,
                       const nb::dict& weights, const PredictorOptions& options) {
        LoadedModel loaded{.options = options};
        const Source net_source(net), init_source(init_net);
        BlobMap blobs = ToBlobs(weights);
        WithoutGil([&] { Load(loaded, net_source, init_source, weight_files, std::move(blobs)); });
        return loaded;
      }))
      .def("with_inputs", &LoadedModel::WithInputs)
      .def("signature",
           [](const LoadedModel& loaded) {
             const Signature signature = loaded.InferSignature();
             return nb::make_tuple(ToPython(signature.inputs), ToPython(signature.outputs));
           })
      .def("net",
           [](const LoadedModel& loaded) {
             return Bytes(ToProto(loaded.Net().net).SerializeAsString());
           })
      .def("weights",
           [](const LoadedModel& loaded) {
             BlobMap shared = loaded.model.weights;
             return ToDict(shared);
           })
      .def("check",
           [](const LoadedModel& loaded, const nb::dict& example, bool verbose) {
             const NetReport report = Inspect(loaded, example, Check);
             const std::string& path = (loaded.plan ? loaded.plan->net : loaded.model.net).source;
             return nb::make_tuple(CheckReportText(report, path, "", verbose),
                                   formatting::JsonText(CheckReportJson(report, "")));
           })
      .def("draw",
           [](const LoadedModel& loaded, const nb::dict& example, bool rewritten) {
             return Inspect(loaded, example,
                            [&](const LoadedModel& model, const InspectOptions& options) {
                              return DrawNet(model.Net(), rewritten, options);
                            });
           })
      .def("to_onnx",
           [](const LoadedModel& loaded, const nb::dict& example) {
             return Bytes(Inspect(
                 loaded, example, [](const LoadedModel& model, const InspectOptions& options) {
                   return ExportOnnx(model.Net(), {options.input_types, options.outputs});
                 }));
           })
      .def("save",
           [](const LoadedModel& loaded, const std::string& net, const std::string& weights) {
             WithoutGil([&] { Save(loaded, net, weights); });
           });
}

}  // namespace doppio::python
