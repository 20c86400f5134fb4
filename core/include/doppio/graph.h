#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "doppio/detail/blob_map.h"
#include "doppio/detail/origin.h"
#include "doppio/net_spec.h"
#include "doppio/schema.h"

namespace doppio {

struct Node;
class ThreadPool;

// One version of a blob. It is written once: by `producer`, or before the run.
struct Value {
  std::string name;
  Node* producer = nullptr;
  std::optional<Blob> constant;
  std::vector<std::string> fetched_as;  // The blobs that must hold it after a run.
  bool optional = false;                // An entry value that may be missing.
  std::optional<TensorType> type;       // Set by InferTypes only; rewrite rules do not have it.

  // Kept by Graph. When there is one read, the XOR of the readers' ids is that reader's id. A list
  // of readers would take quadratic time to maintain.
  int reads = 0;
  uint32_t reader_ids_xor = 0;
  uint32_t id = 0;

  bool fetched() const { return !fetched_as.empty(); }
  bool used() const { return reads > 0 || fetched(); }
  // Comes from the workspace.
  bool entry() const { return producer == nullptr && !constant; }
  // Null unless the value is a constant tensor.
  const Tensor* tensor() const {
    return constant && constant->is_tensor() ? &constant->tensor() : nullptr;
  }
};

// One operator. Change its connections only through Graph.
struct Node {
  const Schema* schema = nullptr;  // Null only in a graph built with a list of problems.
  internal::Box op;
  OpSpec spec;  // As it was loaded; its blob names do not follow rewrites.
  uint32_t traits = 0;
  std::vector<Value*> inputs, outputs;  // Those that the operator does not list come last.
  size_t unlisted_inputs = 0;
  std::vector<Value*> control_inputs;
  std::vector<Origin> origins;  // Its own first, then those of the nodes that it took over.
  std::vector<Node*> parts;     // Of a node made by Fuse.
  double flops = 0;             // Set by InferTypes.
  bool erased = false;
  uint32_t id = 0;
  Node* previous = nullptr;
  Node* next = nullptr;

  // The declared name, whichever of its names the net used.
  const std::string& type() const { return schema != nullptr ? schema->name : spec.type; }
  // The operator's struct, which a rule may change; null if it is not a T or the node is erased.
  template <class T>
  T* As() const {
    return !erased && schema != nullptr && *schema->type == typeid(T) ? static_cast<T*>(op.get())
                                                                      : nullptr;
  }
};

// Something wrong, or worth knowing, about a net.
struct Problem {
  enum class Kind : uint8_t { kError, kUnknownOperator, kNote };
  Kind kind = Kind::kError;
  int position = -1;  // Of the operator; -1 for the net itself.
  int line = 0;
  std::string message;  // Complete, with the file, line and operator.
};

// A net as single-assignment values and checked operators, in an order in which they can run.
// Pointers to its nodes and values stay valid while it lives, also after Erase.
class DOPPIO_API Graph {
 public:
  struct Options {
    // The blobs wanted after a run. Without a list, every blob that the net writes.
    std::optional<std::vector<std::string>> fetch{};
    BlobMap constants{};
    // If set, receives every problem and note, and nothing is thrown.
    std::vector<Problem>* problems = nullptr;
  };

  Graph(NetSpec spec, Options options);
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  // The net without its operators.
  const NetSpec& header() const;
  // The nodes as they are now. A rule that walks this list skips those erased meanwhile.
  std::vector<Node*> Nodes() const;
  // All values ever made, indexed by id.
  std::vector<Value*> Values() const;
  size_t node_id_limit() const;
  // Grows with every change.
  uint64_t revision() const;
  // `net.pbtxt:7: FC "fc1" (operator 3 of "ranker")`.
  std::string Describe(const Node& node) const;

  // The node that reads the value, if nothing else reads or fetches it and the node reads it once,
  // as an input. Otherwise null.
  Node* SoleReader(const Value* value) const;

  Value* AddValue(std::string name);
  Value* AddConstant(std::string name, Blob value);
  // Makes a node from the type, arguments and engine in `spec`, before `place` or, if that is null,
  // last. Messages and profiles attribute it to `origin`. It becomes its outputs' producer.
  Node* Insert(Node* place, const Node& origin, OpSpec spec, std::vector<Value*> inputs,
               std::vector<Value*> outputs);
  void SetInputs(Node* node, std::vector<Value*> inputs);
  void SetInput(Node* node, size_t i, Value* input);
  void SetOutput(Node* node, size_t i, Value* output);
  void Erase(Node* node);
  // `node` has been changed to do the work of `other` too: adds its origins and control inputs, and
  // erases it.
  void TakeOver(Node* node, Node* other);
  // The same for the sole reader of `node`'s first output. `node` also takes the reader's first
  // output and its place in the order, so it may go on to read the reader's other inputs.
  void AbsorbReader(Node* node, Node* reader);
  // Replaces `parts`, given in order, with one node of the internal operator `type` in the last
  // one's place and with its outputs. The parts still infer and check types, and run if the new
  // operator declines. Its inputs begin with `inputs`. Returns null and changes nothing if a value
  // between parts is needed elsewhere, or if a part has effects, packs, or is itself fused.
  Node* Fuse(std::span<Node* const> parts, const std::string& type, std::vector<Value*> inputs);

 private:
  friend class GraphBuilder;
  struct Data;
  explicit Graph(NetSpec header);

  std::unique_ptr<Data> data_;
};

// Sets the type of every value that can be known from the constants and from the types already set
// on entry values. With a list of problems, it goes on past failures.
DOPPIO_API void InferTypes(Graph& graph, std::vector<Problem>* problems = nullptr);

// The blobs that a net gives by default: its external outputs, or without any, the final values
// that no operator reads.
DOPPIO_API std::vector<std::string> DefaultOutputs(const NetSpec& spec);

}  // namespace doppio
