#include <optional>
#include <set>

#include "operators/control/nested_run.h"

namespace doppio {
namespace {

using NetArg = std::shared_ptr<const NetSpec>;
using Need = NestedBlobs::Need;

bool IsTrue(const Blob& condition, const std::string& name) {
  const Tensor& tensor = condition.tensor();
  DOPPIO_CHECK(tensor.dtype() == DType::kBool && tensor.size() == 1, "the condition ", Quoted(name),
               " must be one bool but holds ", condition.Describe());
  return tensor.values<bool>()[0];
}

std::set<std::string_view> OutputsOf(const std::optional<NestedNet>& nested) {
  if (!nested) return {};
  return {nested->net.outputs().begin(), nested->net.outputs().end()};
}

const auto kControlPorts = [](const auto& op) {
  op.Doc("Nested nets use the blobs of the outer one, whether or not the operator lists them.")
      .Input("condition", types::kAnything, "One bool.")
      .OptionalInputs("reads", types::kAnything, "Blobs that the nested nets read.")
      .OptionalOutputs("writes", "Blobs that they write. One left unwritten keeps its value.")
      .AllowOverwrite()
      .Traits(kNestedNets);
};

struct If {
  NetArg then_spec, else_spec;
  std::optional<NestedNet> then_net, else_net;
  NestedBlobs blobs;

  void Configure(Setup& setup) {
    then_net = blobs.Compile(*then_spec, setup);
    if (else_spec) else_net = blobs.Compile(*else_spec, setup);
    AddBranch(then_net->net, else_net);
    if (else_net) AddBranch(else_net->net, then_net);
    blobs.Declare(setup);
  }
  void AddBranch(const Net& net, const std::optional<NestedNet>& other) {
    blobs.Use(net);
    const std::set<std::string_view> written_by_other = OutputsOf(other);
    for (const std::string& name : net.outputs()) {
      blobs.Write(name, written_by_other.contains(name));
    }
  }
  void Run(OpContext& ctx) const {
    const bool condition = IsTrue(ctx.InputBlob(0), ctx.InputName(0));
    const std::optional<NestedNet>& net = condition ? then_net : else_net;
    const NestedRun nested(blobs, ctx, condition ? 0 : 1);
    if (net) nested.Run(*net);
    nested.Finish();
  }
};

DOPPIO_OPERATOR(If)
    .Doc("Runs one of two nets.")
    .RequiredArg("then_net", &If::then_spec, "Runs if the condition is true.")
    .Arg("else_net", &If::else_spec, "Runs if it is false.")
    .With(kControlPorts);

struct While {
  NetArg loop_spec, cond_spec;
  std::optional<NestedNet> loop_net, cond_net;
  NestedBlobs blobs;
  int condition_link = 0;

  void Configure(Setup& setup) {
    loop_net = blobs.Compile(*loop_spec, setup);
    if (cond_spec) cond_net = blobs.Compile(*cond_spec, setup);
    if (cond_net) blobs.Use(cond_net->net);
    // cond_net runs first, so nothing else needs an earlier value of what it writes.
    const std::set<std::string_view> ready = OutputsOf(cond_net);
    for (const std::string& name : loop_net->net.inputs()) {
      if (!ready.contains(name)) blobs.Read(name, Need::kRequired);
    }
    for (const std::string& name : loop_net->net.optional_inputs())
      blobs.Read(name, Need::kOptional);
    for (const std::string& name : loop_net->net.outputs()) blobs.Write(name, ready.contains(name));
    const std::string& condition = setup.spec().inputs[0];
    condition_link = blobs.LinkOf(condition);
    if (ready.contains(condition) && blobs.links()[condition_link].need != Need::kRequired) {
      setup.Read(condition, true);
    }
    blobs.Read(condition, Need::kOptional);
    blobs.Declare(setup);
  }
  void Run(OpContext& ctx) const {
    const NestedRun nested(blobs, ctx);
    while (true) {
      ctx.CheckCancelled();
      if (cond_net) nested.Run(*cond_net);
      if (!IsTrue(nested.blob(condition_link), ctx.InputName(0))) break;
      nested.Run(*loop_net);
    }
    nested.Finish();
  }
};

DOPPIO_OPERATOR(While)
    .Doc("Runs a net for as long as the condition is true, or until the run is cancelled.")
    .RequiredArg("loop_net", &While::loop_spec, "The body.")
    .Arg("cond_net", &While::cond_spec, "Runs before each test, and may create the condition.")
    .With(kControlPorts);

}  // namespace
}  // namespace doppio
