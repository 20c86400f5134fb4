#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/detail/offload_options.h"
#include "doppio/detail/plugin_version.h"
#include "doppio/graph.h"
#include "doppio/op_context.h"

// A backend runs parts of nets in Doppio's place. It reports failures by throwing, and the
// framework adds its name and the partition's.

namespace doppio {

// A part of a net, with its weights.
struct Subgraph {
  NetSpec net{};
  std::string onnx_model{};  // If not empty, a serialized ONNX model in place of `net`.
  std::vector<std::string> inputs{}, outputs{};
  TensorMap weights{};
};

// What one workspace needs to run a compiled subgraph. One thread uses it at a time.
class DOPPIO_API BackendSession {
 public:
  virtual ~BackendSession() = default;

  // The tensors are in the order of the Subgraph's names, and carry their quantization. Inputs are
  // the net's own memory, and must not be kept. Outputs come undefined, and the net shares the
  // tensors that are put there until just before the next call: memory of the backend's own crosses
  // without a copy through Tensor::Adopt, or as a copy of a Tensor that the session keeps.
  virtual void Run(const OpContext& ctx, std::span<const Tensor* const> inputs,
                   std::span<Tensor> outputs) = 0;

  // Whether this input, if it is quantized uint8, should come as int8.
  virtual bool WantsInt8(size_t /*input*/) const { return false; }
};

// Shared by all threads. It may be destroyed before its sessions.
class DOPPIO_API CompiledSubgraph {
 public:
  virtual ~CompiledSubgraph() = default;

  // `threads` is the size of the workspace's pool.
  virtual std::unique_ptr<BackendSession> NewSession(int threads) const = 0;
};

class DOPPIO_API Backend {
 public:
  virtual ~Backend() = default;

  // Empty if the backend can run the operator, and otherwise why not. It is asked at load, when
  // constants are known and other values' types are not.
  virtual std::string WhyNot(const Node& node) const = 0;

  virtual std::unique_ptr<CompiledSubgraph> Compile(Subgraph subgraph) const = 0;

  // If so, quantized uint8 weights and inputs come as int8, and quantized int8 outputs go back as
  // uint8.
  virtual bool ComputesInInt8() const { return false; }
};

// Call these during static initialisation, a plugin's included, or before any net is loaded. Of
// two backends with one name the first counts, and false is returned for the second.
DOPPIO_API bool RegisterBackend(std::string name, std::unique_ptr<Backend> backend);
// For a backend that this build leaves out.
DOPPIO_API bool RegisterMissingBackend(std::string name, std::string how_to_get_it);
// Throws if there is none.
DOPPIO_API const Backend& GetBackend(std::string_view name);

// Turns quantized uint8 into int8, or the reverse, by moving the codes and the zero points by 128.
// The real values stay the same. `to` keeps its memory if it can.
DOPPIO_API void ShiftCodes(const Tensor& from, Tensor& to);
// The same scales, with `shift` added to each zero point.
DOPPIO_API Quantization ShiftZeroPoints(const Quantization& from, int32_t shift);

}  // namespace doppio
