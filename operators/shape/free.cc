#include "doppio/operator.h"

namespace doppio {
namespace {

// The planner reuses memory by itself, and drops this operator unless its outputs are fetched.
struct Free {
  void Configure(Setup& setup) const {
    DOPPIO_CHECK(setup.spec().inputs == setup.spec().outputs,
                 "its outputs must be its inputs, in the same order");
  }
  void Run(OpContext& ctx) const {
    for (int i = 0; i < ctx.input_count(); ++i) ctx.MakeOutput(i, {ctx.InputType(i).dtype, {0}});
  }
};

DOPPIO_OPERATOR(Free)
    .Doc("Discards the values of blobs. Caffe2's memory optimiser puts it after their last use.")
    .Inputs("X", types::kTensor, "The blobs.")
    .Outputs("Y", "The same blobs, which become empty vectors.")
    .AllowOverwrite();

}  // namespace
}  // namespace doppio
