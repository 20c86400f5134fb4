#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "doppio/detail/blob.h"
#include "doppio/detail/call.h"
#include "doppio/detail/range.h"

// What an operator sees while its types are inferred, its weights are packed, and it runs.

namespace doppio {

class Net;
class Workspace;

class DOPPIO_API CallContext {
 public:
  explicit CallContext(internal::Call& call) : call_(call) {}

  // With those that Setup::Read and Setup::Write added, which come last.
  int input_count() const { return call_.input_count; }
  int output_count() const { return call_.output_count; }
  const std::string& InputName(int i) const { return *call_.inputs[i]->name; }
  const TensorType& InputType(int i) const { return call_.inputs[i]->type; }
  const Shape& InputShape(int i) const { return InputType(i).shape; }
  // Whether anything reads or fetches the output. If not, Run need not write it.
  bool OutputIsUsed(int i) const { return i < output_count() && call_.outputs[i]->used; }

  // The operator's own object for this workspace, made on first use and kept between runs. Decide
  // in Infer, leave the decision here, and run blind. An operator uses one type T.
  template <class T>
  T& State() const {
    return call_.state.GetOrCreate<T>();
  }

 protected:
  internal::Call& call_;
};

// For `void Infer(InferContext&) const`, which checks the inputs' shapes and gives each output's
// type. It is called whenever an input's type changes, before anything runs if the types can be
// known by then. It should be quick and allocate nothing, since batch sizes change often.
class DOPPIO_API InferContext : public CallContext {
 public:
  using CallContext::CallContext;

  // The values of an input that the declaration lists in ShapeReads.
  const Tensor& InputValue(int i) const;

  // Does nothing for an optional output that the net leaves out.
  void SetOutput(int i, const TensorType& type) const;
  void SetOutput(int i, DType dtype, const Shape& shape,
                 const Quantization& quantization = {}) const {
    SetOutput(i, TensorType{dtype, shape, quantization});
  }
  const TensorType& OutputType(int i) const { return call_.outputs[i]->type; }

  // The work of one run, for the scheduler and for profiles. By default there are no flops, and the
  // bytes are those of all inputs and outputs. A multiply-add is two flops.
  void SetFlops(double flops) const { call_.flops = flops; }
  void SetBytes(double bytes) const { call_.bytes = bytes; }

  // With kGathersInputs: says that input `i` is copied into output 0 as rows of `row_bytes`, the
  // first at `offset` and the next ones `row_stride` apart. Its producer may then write it there.
  void PlaceInput(int i, size_t offset, size_t row_bytes, size_t row_stride) const;

  // For an operator made by Graph::Fuse. Its parts have been inferred already, outputs included.
  const TensorType& PartInput(int part, int i) const;
  const TensorType& PartOutput(int part) const;
  // Has the parts run one by one, for types that the fused operator does not handle.
  void Decline() const { call_.declined = true; }
};

class DOPPIO_API WorkContext : public CallContext {
 public:
  using CallContext::CallContext;

  const Blob& InputBlob(int i) const { return *call_.inputs[i]->blob; }
  // Valid during this call. To keep it longer, take Owned().
  const Tensor& Input(int i) const { return InputBlob(i).tensor(); }
  template <class T>
  std::span<const T> Input(int i) const {
    return Input(i).values<T>();
  }

  // Calls `body(Range)` on parts that together cover [0, count), on the pool's threads and this
  // one. Parts begin at multiples of `grain`. How the range is cut varies, and results must not
  // depend on it. The first exception is rethrown here. A cancelled run stops between parts.
  template <class F>
  void ParallelFor(int64_t count, int64_t grain, const F& body) const {
    if (count > grain) {
      Spread(count, grain, RangeFunction(&body));
    } else if (count > 0) {
      body(Range{0, count});
    }
  }
  // The most threads that a loop can use.
  int threads() const;
  // Throws Cancelled if the run should stop. For long loops that are not parallel.
  void CheckCancelled() const;

 private:
  void Spread(int64_t count, int64_t grain, RangeFunction body) const;
};

// For `void Pack(PackContext&) const`, which turns the inputs that the declaration lists in Packs
// into the form that Run wants. It sees only those, and must check their shapes itself. Constants
// are packed once at load, and then dropped; other inputs again whenever they may have changed.
class DOPPIO_API PackContext : public WorkContext {
 public:
  using WorkContext::WorkContext;

  // Made on first use. When packing again, it holds the previous result.
  template <class T>
  T& Packed() const {
    return call_.own_packed.GetOrCreate<T>();
  }
};

// For `void Run(OpContext&) const`. Outputs have the types that Infer gave and arbitrary contents:
// Run writes every element. Memory is aligned to the element, and usually to 64 bytes.
class DOPPIO_API OpContext : public WorkContext {
 public:
  using WorkContext::WorkContext;

  const TensorType& OutputType(int i) const { return OutputTensor(i).type(); }
  const Shape& OutputShape(int i) const { return OutputType(i).shape; }
  template <class T>
  std::span<T> Output(int i) const {
    const std::span<const T> values = OutputTensor(i).values<T>();
    return {const_cast<T*>(values.data()), values.size()};
  }
  std::span<std::byte> OutputBytes(int i) const {
    const std::span<const std::byte> bytes = OutputTensor(i).bytes();
    return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  }

  // With kStridedOutput: the elements from the start of one row (the last axis) of output 0 to the
  // next. If that is more than a row, address rows from Output(0).data() and leave the gaps alone.
  int64_t OutputRowStride() const {
    const int64_t stride = call_.outputs[0]->row_stride;
    return stride != 0 ? stride : OutputShape(0).back();
  }
  // With kGathersInputs: whether the input already lies where PlaceInput said.
  bool InputIsPlaced(int i) const { return call_.inputs[i]->placed; }

  // What Pack made. The packed inputs keep their types, but their values may be gone.
  template <class T>
  const T& Packed() const {
    return *static_cast<const T*>(call_.packed);
  }

  // An operator with no Infer, or with kMakesOutputs, gives each output in one of these two ways.
  // MakeOutput provides the memory, which Output then returns. SetOutput shares a tensor or an
  // object, and copies only borrowed memory.
  void MakeOutput(int i, const TensorType& type) const;
  void SetOutput(int i, const Blob& value) const;

  // With kRandom: a well-mixed key for a counter-based generator. It is a function of the seed, the
  // workspace's stream, the operator's position in its net and the number of runs so far.
  uint64_t RandomKey() const;

  // With kNestedNets: runs `net` in a workspace of the operator's own, under this run's pool, seed,
  // root folder and deadline.
  void RunNested(const Net& net, Workspace& workspace) const;

  // The workspace of this run. Its options are open to any operator; its blobs, only with
  // kUnlistedBlobs.
  Workspace& workspace() const;

 private:
  const Tensor& OutputTensor(int i) const { return call_.outputs[i]->blob->tensor(); }
};

}  // namespace doppio
