#include <algorithm>
#include <mutex>
#include <new>
#include <set>

#include "core/registry/passes.h"
#include "doppio/backend.h"
#include "doppio/net_file.h"
#include "doppio/operator.h"
#include "operators/onnxifi/stated_outputs.h"

namespace doppio {
namespace {

void CheckNames(const char* what, const std::vector<std::string>& names, size_t count) {
  DOPPIO_CHECK(names.size() == count, what, " must have ", count, " names but has ", names.size());
  DOPPIO_CHECK(std::set<std::string_view>(names.begin(), names.end()).size() == count, what,
               " repeats a name");
}

// A net in a string escapes the readers' limit on nesting, so none may hold another.
void CheckNoOnnxifi(const NetSpec& net) {
  for (const OpSpec& op : net.ops) {
    DOPPIO_CHECK(op.type != "Onnxifi", "its subgraph cannot have an Onnxifi operator of its own");
    for (const Argument& arg : op.args) {
      if (arg.net) CheckNoOnnxifi(*arg.net);
    }
  }
}

struct Onnxifi {
  std::string onnx_model, netdef_str, backend_name;
  std::shared_ptr<const NetSpec> net;
  bool use_onnx = false, use_glow_aot = false;
  std::vector<std::string> input_names, output_names, initializers;
  std::optional<Argument> output_qshape_info;
  int64_t adjust_quantized_offset = 128;

  // Made at load by CompileSubgraphs, or in a net that is not rewritten by the first run.
  struct Compiled {
    std::mutex mutex;
    Subgraph source;
    std::unique_ptr<CompiledSubgraph> result;
  };
  std::shared_ptr<Compiled> compiled;
  const Backend* backend = nullptr;
  std::string title;
  std::vector<StatedOutput> stated;

  struct State {
    std::unique_ptr<BackendSession> session;
    std::vector<const Tensor*> inputs;
    std::vector<bool> wants_int8;
    std::vector<Tensor> outputs, shifted_inputs, shifted_outputs;
  };

  void Configure(Setup& setup) {
    const OpSpec& spec = setup.spec();
    CheckNames("input_names", input_names, spec.inputs.size());
    CheckNames("output_names", output_names, spec.outputs.size());
    DOPPIO_CHECK(adjust_quantized_offset == 0 || adjust_quantized_offset == 128,
                 "adjust_quantized_offset must be 0 or 128 but is ", adjust_quantized_offset);
    if (output_qshape_info) stated = ReadStatedOutputs(*output_qshape_info, output_names);
    if (backend_name.empty()) backend_name = use_onnx ? "onnxruntime" : "doppio";
    backend = &GetBackend(backend_name);

    compiled = std::make_shared<Compiled>();
    Subgraph& source = compiled->source;
    ReadModel(source);
    title =
        !spec.name.empty() ? spec.name : Text("the partition that makes ", Quoted(spec.outputs[0]));
    source.outputs = output_names;
    source.inputs = input_names;
    std::set<std::string_view> known(input_names.begin(), input_names.end());
    for (const std::string& name : initializers) {
      if (!known.insert(name).second) continue;
      setup.Read(name);
      source.inputs.push_back(name);
    }
  }

  void ReadModel(Subgraph& source) {
    std::string bytes = std::move(use_glow_aot ? netdef_str : onnx_model);
    DOPPIO_CHECK(bytes.empty() != (net == nullptr), "it needs its subgraph in either ",
                 use_glow_aot ? "netdef_str" : "onnx_model", " or net");
    DOPPIO_CHECK(!use_onnx || (!use_glow_aot && !net), "use_onnx needs the model in onnx_model");
    if (use_onnx) {
      source.onnx_model = std::move(bytes);
    } else {
      source.net = net ? *net : ParseNet(bytes, "the embedded net");
      CheckNoOnnxifi(source.net);
    }
  }

  template <class F>
  void CallBackend(const F& call) const {
    try {
      call();
    } catch (const Cancelled&) {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      const auto* const own = dynamic_cast<const Error*>(&error);
      FailAs(own != nullptr ? own->kind() : ErrorKind::kOther, "the backend ", Quoted(backend_name),
             " failed on ", title, ": ", error.what());
    }
  }

  const CompiledSubgraph& Compile() const {
    const std::lock_guard lock(compiled->mutex);
    if (!compiled->result) {
      compiled->result = backend->Compile(compiled->source);
      compiled->source = {};
    }
    return *compiled->result;
  }

  // Hands the constants among the inputs to the backend as weights, and returns the other inputs.
  std::vector<Value*> CompileWithWeights(const std::vector<Value*>& inputs) {
    Subgraph& source = compiled->source;
    const std::vector<std::string> names = std::exchange(source.inputs, {});
    std::vector<Value*> varying;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor* const weight = inputs[i]->tensor();
      if (weight == nullptr) {
        source.inputs.push_back(names[i]);
        varying.push_back(inputs[i]);
      } else if (backend->ComputesInInt8() && types::kQuantizedUint8.Contains(weight->type())) {
        ShiftCodes(*weight, source.weights[names[i]]);
      } else {
        source.weights[names[i]] = *weight;
      }
    }
    CallBackend([&] { Compile(); });
    return varying;
  }

  void Start(const OpContext& ctx, State& state) const {
    std::unique_ptr<BackendSession> session = Compile().NewSession(ctx.threads());
    const auto count = static_cast<size_t>(ctx.input_count());
    state.inputs.resize(count);
    state.shifted_inputs.resize(count);
    state.wants_int8.resize(count);
    for (size_t i = 0; i < count; ++i) {
      state.wants_int8[i] = backend->ComputesInInt8() || session->WantsInt8(i);
    }
    state.outputs.resize(output_names.size());
    state.shifted_outputs.resize(output_names.size());
    state.session = std::move(session);
  }

  // An output of the backend, in the net's terms.
  Tensor TakeOutput(State& state, size_t i) const {
    Tensor output = std::move(state.outputs[i]);
    DOPPIO_CHECK(output.defined(), "it gave no tensor for ", Quoted(output_names[i]));
    if (!stated.empty() && stated[i].quantization && !output.quantization()) {
      output.Reinterpret({output.dtype(), output.shape(), stated[i].For(output.dtype())});
    }
    if (adjust_quantized_offset == 0 || !types::kQuantizedInt8.Contains(output.type())) {
      return output;
    }
    ShiftCodes(output, state.shifted_outputs[i]);
    return state.shifted_outputs[i];
  }

  void Run(OpContext& ctx) const {
    State& state = ctx.State<State>();
    CallBackend([&] {
      if (!state.session) Start(ctx, state);
      for (int i = 0; i < ctx.input_count(); ++i) {
        const Tensor& input = *(state.inputs[i] = &ctx.Input(i));
        DOPPIO_CHECK(input.defined(), Quoted(ctx.InputName(i)), " is not a tensor");
        if (!state.wants_int8[i] || !types::kQuantizedUint8.Contains(input.type())) continue;
        ShiftCodes(input, state.shifted_inputs[i]);
        state.inputs[i] = &state.shifted_inputs[i];
      }
      // Letting go of the last results allows the backend to write into their memory again.
      for (int i = 0; i < ctx.output_count(); ++i) {
        ctx.SetOutput(i, Blob());
        if (state.outputs[i].defined()) state.outputs[i] = Tensor();
      }
      state.session->Run(ctx, state.inputs, state.outputs);
      for (int i = 0; i < ctx.output_count(); ++i) ctx.SetOutput(i, TakeOutput(state, i));
    });
  }
};

// Outputs have the shapes that the backend computes, for whatever batch comes, and each operator
// has a compiled subgraph of its own. That leaves nothing for these to do.
void IgnoreHints(const Declaration<Onnxifi>& op) {
  for (const char* name :
       {"adjust_output_batch", "backend_id", "max_batch_size", "max_seq_size", "model_id",
        "net_pos", "nominal_batch_idx", "output_resize_hints", "output_shape_info", "timeout",
        "use_onnxifi_batch_size", "use_passed_output_shapes"}) {
    op.IgnoredArg(name);
  }
}

DOPPIO_OPERATOR(Onnxifi)
    .Doc("Runs a subgraph on a backend. Tensors keep their quantization in both directions, per")
    .Doc("tensor or per channel. Constant inputs become the backend's weights.")
    .Arg("onnx_model", &Onnxifi::onnx_model, "The subgraph: a NetDef, or an ONNX model.")
    .Arg("use_onnx", &Onnxifi::use_onnx, "Says that onnx_model is an ONNX model.")
    .Arg("use_glow_aot", &Onnxifi::use_glow_aot, "Says that the subgraph is in netdef_str.")
    .Arg("netdef_str", &Onnxifi::netdef_str, "The subgraph as a NetDef, with use_glow_aot.")
    .Arg("net", &Onnxifi::net, "The subgraph as a nested net, in place of onnx_model.")
    .Arg("backend", &Onnxifi::backend_name, "By default doppio, or with use_onnx, onnxruntime.")
    .Arg("input_names", &Onnxifi::input_names, "The subgraph's name for each input.")
    .RequiredArg("output_names", &Onnxifi::output_names, "The subgraph's name for each output.")
    .Arg("initializers", &Onnxifi::initializers, "More blobs that it reads, by their own names.")
    .Arg("output_qshape_info", &Onnxifi::output_qshape_info,
         "The quantization of outputs for which the backend reports none.")
    .Arg("adjust_quantized_offset", &Onnxifi::adjust_quantized_offset,
         "128 turns quantized int8 outputs into uint8 of the same real values; 0 leaves them.")
    .With(IgnoreHints)
    .OptionalInputs("X", types::kTensor, "The subgraph's inputs.")
    .Outputs("Y", "Its outputs.")
    .AllowOverwrite()
    .Traits(kNestedNets);

void CompileSubgraphs(Graph& graph) {
  for (Node* node : graph.Nodes()) {
    Onnxifi* const op = node->As<Onnxifi>();
    if (op == nullptr) continue;
    try {
      graph.SetInputs(node, op->CompileWithWeights(node->inputs));
    } catch (const Error& error) {
      FailAs(error.kind(), graph.Describe(*node), ": ", error.what());
    }
    node->unlisted_inputs = 0;
  }
}
DOPPIO_PASS(CompileSubgraphs);

}  // namespace
}  // namespace doppio
