#include <algorithm>
#include <memory>

#include "doppio/net_file.h"
#include "interop/c/handles.h"

using doppio::c::Guard;
using doppio::c::Make;
using doppio::c::NotNull;

namespace {

const doppio::RunOptions& ValueOf(const doppio_run_options* options) {
  static const doppio::RunOptions kNone;
  return options != nullptr ? options->value : kNone;
}

doppio::NetSpec Parse(const void* net, size_t bytes) {
  return doppio::ParseNet({static_cast<const char*>(NotNull(net, "net")), bytes});
}

std::vector<doppio_spec> ToC(const std::vector<doppio::TensorSpec>& specs) {
  std::vector<doppio_spec> converted;
  for (const doppio::TensorSpec& spec : specs) {
    const auto bit = [](doppio::DType dtype) { return (1U << static_cast<int>(dtype)) & ~1U; };
    uint32_t dtypes = bit(spec.dtype);
    for (const doppio::DType other : spec.other_dtypes) dtypes |= bit(other);
    converted.push_back({.name = spec.name.c_str(),
                         .dims = spec.shape ? spec.shape->begin() : nullptr,
                         .id_limit = spec.ids ? spec.ids->end : -1,
                         .rank = spec.shape ? spec.shape->rank() : -1,
                         .dtype = static_cast<doppio_dtype>(spec.dtype),
                         .dtypes = dtypes,
                         .quantized = spec.quantized ? 1 : 0});
  }
  return converted;
}

const doppio_spec* Array(const std::vector<doppio_spec>& specs, size_t* count) {
  if (count != nullptr) *count = specs.size();
  return specs.data();
}

}  // namespace

doppio_error* doppio_workspace_new(const doppio_options* options, doppio_workspace** workspace) {
  return Make(workspace, [&] {
    return doppio_workspace{options != nullptr ? doppio::Workspace(options->value.workspace)
                                               : doppio::Workspace()};
  });
}

void doppio_workspace_free(doppio_workspace* workspace) { delete workspace; }

doppio_error* doppio_workspace_feed(doppio_workspace* workspace, const char* name,
                                    const doppio_tensor* tensor) {
  return Guard([&] {
    NotNull(workspace, "workspace")
        ->value.Feed(NotNull(name, "name"), NotNull(tensor, "tensor")->value);
  });
}

doppio_error* doppio_workspace_fetch(const doppio_workspace* workspace, const char* name,
                                     doppio_tensor** tensor) {
  return Make(tensor, [&] {
    return doppio_tensor{
        NotNull(workspace, "workspace")->value.Fetch(NotNull(name, "name")).Owned()};
  });
}

doppio_error* doppio_workspace_run_net_once(doppio_workspace* workspace, const void* net,
                                            size_t bytes) {
  return Guard([&] { NotNull(workspace, "workspace")->value.RunNetOnce(Parse(net, bytes)); });
}

doppio_error* doppio_workspace_create_net(doppio_workspace* workspace, const void* net,
                                          size_t bytes) {
  return Guard([&] { NotNull(workspace, "workspace")->value.CreateNet(Parse(net, bytes)); });
}

doppio_error* doppio_workspace_run_net(doppio_workspace* workspace, const char* name,
                                       const doppio_run_options* options) {
  return Guard([&] {
    NotNull(workspace, "workspace")->value.RunNet(NotNull(name, "name"), ValueOf(options));
  });
}

doppio_error* doppio_predictor_load(const char* path, const doppio_options* options,
                                    doppio_predictor** predictor) {
  return Make(predictor, [&] {
    doppio_options given = options != nullptr ? *options : doppio_options{};
    given.paths.net = NotNull(path, "path");
    const doppio::Predictor loaded = doppio::Predictor::Load(given.paths, given.value);
    return doppio_predictor{loaded, ToC(loaded.signature().inputs),
                            ToC(loaded.signature().outputs)};
  });
}

void doppio_predictor_free(doppio_predictor* predictor) { delete predictor; }

const doppio_spec* doppio_predictor_inputs(const doppio_predictor* predictor, size_t* count) {
  return Array(predictor->inputs, count);
}

const doppio_spec* doppio_predictor_outputs(const doppio_predictor* predictor, size_t* count) {
  return Array(predictor->outputs, count);
}

doppio_error* doppio_predictor_run(const doppio_predictor* predictor, const char* const* names,
                                   const doppio_tensor* const* inputs, size_t input_count,
                                   const doppio_run_options* options, doppio_tensor** outputs,
                                   size_t output_count) {
  return Guard([&] {
    if (output_count > 0) std::fill_n(NotNull(outputs, "outputs"), output_count, nullptr);
    const doppio::Predictor& model = NotNull(predictor, "predictor")->value;
    DOPPIO_CHECK(output_count == model.outputs().size(), "the model has ", model.outputs().size(),
                 " outputs, but output_count is ", output_count);
    doppio::TensorMap request;
    for (size_t i = 0; i < input_count; ++i) {
      const char* const name = NotNull(NotNull(names, "names")[i], "names[i]");
      if (!request.emplace(name, NotNull(NotNull(inputs, "inputs")[i], "inputs[i]")->value)
               .second) {
        throw doppio::InvalidInput("the input " + doppio::Quoted(name) + " is given twice");
      }
    }
    const doppio::TensorMap results = model.Run(request, ValueOf(options));
    std::vector<std::unique_ptr<doppio_tensor>> made(output_count);
    for (size_t i = 0; i < output_count; ++i) {
      const auto found = results.find(model.outputs()[i]);
      if (found != results.end())
        made[i] = std::make_unique<doppio_tensor>(doppio_tensor{found->second});
    }
    for (size_t i = 0; i < output_count; ++i) outputs[i] = made[i].release();
  });
}

doppio_error* doppio_predictor_new_workspace(const doppio_predictor* predictor,
                                             doppio_workspace** workspace) {
  return Make(workspace, [&] {
    return doppio_workspace{NotNull(predictor, "predictor")->value.NewWorkspace()};
  });
}

doppio_error* doppio_predictor_run_in(const doppio_predictor* predictor,
                                      doppio_workspace* workspace,
                                      const doppio_run_options* options) {
  return Guard([&] {
    NotNull(predictor, "predictor")
        ->value.Run(NotNull(workspace, "workspace")->value, ValueOf(options));
  });
}
