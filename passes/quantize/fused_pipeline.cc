#include <array>

#include "core/registry/passes.h"
#include "kernels/common/pieces.h"
#include "operators/clamp/clamp.h"
#include "operators/pad/pad.h"
#include "operators/quantize/quantize.h"

namespace doppio {
namespace {

// Two or more of: quantize; pad and clamp, in either order; dequantize. Each piece of the output
// goes through all of them in the first-level cache, so memory is read and written once.
struct QuantizedPipeline {
  std::optional<QuantizeOp> quantize;
  std::optional<PadOp> pad;
  std::optional<ClampOp> clamp;
  bool clamp_before_pad = false;
  bool dequantize = false;
  int last_part = 0;

  struct State {
    AffineTables to_codes, to_floats;
    PadPlan plan;
    kernels::ClampBounds bounds;
    DType dtype = DType::kUint8;  // Of the codes.
  };

  void Infer(InferContext& ctx) const {
    const TensorType& codes = quantize ? ctx.PartOutput(0) : ctx.PartInput(0, 0);
    if (!codes.quantization || codes.quantization.per_channel() || codes.size() == 0 ||
        ctx.PartOutput(last_part).size() == 0) {
      return ctx.Decline();
    }
    auto& state = ctx.State<State>();
    state.dtype = codes.dtype;
    if (quantize)
      state.to_codes.PrepareQuantize(codes, quantize->integers.range(), quantize->formula);
    if (clamp) state.bounds = clamp->BoundsFor(codes);
    if (dequantize) state.to_floats.PrepareDequantize(codes);
    if (pad) {
      state.plan.Prepare(pad->PaddingOf(codes));
    } else {
      const int64_t size = codes.size();
      state.plan.Prepare({{PadAxis{size, size, 0}}, 1, PadMode::kConstant, SizeOf(codes.dtype)});
    }
  }

  void Run(OpContext& ctx) const {
    const auto& state = ctx.State<State>();
    const std::span<std::byte> y = ctx.OutputBytes(0);
    const int64_t unit_bytes = std::ssize(y) / state.plan.unit_count();
    ctx.ParallelFor(state.plan.unit_count(), GrainForBytes(2 * unit_bytes), [&](Range units) {
      const std::span<const std::byte> x = ctx.Input(0).bytes();
      PieceReader reader(x);
      PieceWriter writer(units.Of(y, unit_bytes), StoresFor(x.size(), y.size()), &reader);
      RunUnits(state, reader, units, writer);
    });
  }

  void RunUnits(const State& state, PieceReader& reader, Range units, PieceWriter& writer) const {
    static_assert(PadPlan::kLargestUnit * sizeof(float) <= PieceReader::kMostBytes);
    alignas(64) std::byte source[kPieceBytes + kOverrun], padded[kPieceBytes + kOverrun];
    const size_t code_bytes = SizeOf(state.dtype), to_float = sizeof(float) / code_bytes;
    const auto elements = [&](size_t bytes) {
      return Range{0, static_cast<int64_t>(bytes / code_bytes)};
    };
    const auto clamp_into = [&](const std::byte* from, size_t bytes, std::byte* to) {
      kernels::ClampElements(state.dtype, {from, bytes}, state.bounds, {to, bytes},
                             Stores::kCached);
      return to;
    };
    PadPlan::Runs runs(state.plan, units, kPieceBytes / to_float);
    for (PadPlan::Run run; runs.Next(run);) {
      const std::byte* codes = source;
      if (quantize) {
        const auto* from =
            reader.Read<float>(run.input_offset * to_float, run.input_bytes * to_float);
        kernels::Quantize(state.to_codes.affine(), from, elements(run.input_bytes), source);
      } else {
        codes = reader.Read(run.input_offset, run.input_bytes);
      }
      if (clamp_before_pad) codes = clamp_into(codes, run.input_bytes, source);
      if (pad) {
        state.plan.Write(run, codes, padded);
        codes = padded;
      }
      if (clamp && !clamp_before_pad) codes = clamp_into(codes, run.output_bytes, padded);
      if (!dequantize) {
        writer.Write(run.output_bytes,
                     [&](std::byte* y) { std::copy_n(codes, run.output_bytes, y); });
        continue;
      }
      for (size_t done = 0, bytes = 0; done < run.output_bytes; done += bytes) {
        bytes = std::min(run.output_bytes - done, writer.Room() / sizeof(float) * code_bytes);
        writer.Write<float>(bytes * to_float, [&](float* y) {
          kernels::Dequantize(state.to_floats.affine(), codes + done, elements(bytes), y);
        });
      }
    }
  }
};

DOPPIO_OPERATOR(QuantizedPipeline)
    .Doc("Quantizes, pads, clamps and dequantizes in one pass over memory.")
    .Traits(kInternal)
    .Input("X", types::kAnything, "The input of the first part.")
    .Output("Y", "The output of the last part.");

// Takes the longest chain that begins at `node` into `pipeline`, and returns its nodes.
std::vector<Node*> MatchChain(const Graph& graph, Node* node, QuantizedPipeline& pipeline) {
  std::vector<Node*> chain;
  const auto take = [&]<class Op>(std::optional<Op>& part) {
    const Op* const op = node != nullptr && !part ? node->As<Op>() : nullptr;
    // Quantizers whose parameters are inputs stay apart.
    if (op == nullptr || node->inputs.size() != 1) return false;
    part = *op;
    chain.push_back(node);
    node = graph.SoleReader(node->outputs[0]);
    return true;
  };
  std::optional<DequantizeOp> dequantize;
  take(pipeline.quantize);
  pipeline.clamp_before_pad = take(pipeline.clamp);
  take(pipeline.pad);
  take(pipeline.clamp);
  pipeline.dequantize = take(dequantize);
  pipeline.last_part = static_cast<int>(chain.size()) - 1;
  return chain;
}

void FuseQuantizedPipelines(Graph& graph) {
  for (Node* const node : graph.Nodes()) {
    QuantizedPipeline pipeline;
    const std::vector<Node*> chain = MatchChain(graph, node, pipeline);
    if (chain.size() < 2) continue;
    if (Node* const fused = graph.Fuse(chain, "QuantizedPipeline", {node->inputs[0]})) {
      *fused->As<QuantizedPipeline>() = std::move(pipeline);
    }
  }
}

DOPPIO_PASS(FuseQuantizedPipelines);

}  // namespace
}  // namespace doppio
