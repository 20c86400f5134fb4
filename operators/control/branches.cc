#include <memory>
#include <string>

#include "core/nested/nested_run.h"

namespace doppio {
namespace {

using NetArg = std::shared_ptr<const NetSpec>;
using Need = NestedNets::Need;
using Uses = NestedNets::Uses;

const auto kControlPorts = [](const auto& op) {
  op.Doc("Nested nets use the blobs of the outer one, whether or not the operator lists them.")
      .Input("condition", types::kAnything, "One bool.")
      .OptionalInputs("reads", types::kAnything, "Blobs that the nested nets read.")
      .OptionalOutputs("writes", "Blobs that they write. One left unwritten keeps its value.")
      .AllowOverwrite()
      .Traits(kNestedNets | kSharesBlobs);
};

struct If {
  NetArg then_spec, else_spec;
  NestedNets nets;

  void Configure(Setup& setup) {
    const Uses branches[] = {nets.Load(*then_spec, setup),
                             else_spec ? nets.Load(*else_spec, setup) : Uses()};
    for (const int i : {0, 1}) {
      nets.Read(branches[i]);
      for (const std::string& name : branches[i].written) {
        nets.Write(name, branches[1 - i].written.contains(name));
      }
    }
    nets.Retain(0);
    nets.Declare(setup);
  }
  void Pack(PackContext& ctx) const { nets.Compile(ctx); }
  void Run(OpContext& ctx) const {
    const int branch = IsTrue(ctx.InputBlob(0), ctx.InputName(0)) ? 0 : 1;
    const NestedRun nested(nets, ctx, branch);
    if (branch == 0 || else_spec) nested.Run(branch);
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
  NestedNets nets;
  int condition_link = 0;

  void Configure(Setup& setup) {
    const Uses loop = nets.Load(*loop_spec, setup);
    const Uses test = cond_spec ? nets.Load(*cond_spec, setup) : Uses();
    // cond_net runs first, so nothing else needs an earlier value of what it writes.
    nets.Read(test);
    nets.Read(loop, test.written);
    for (const Uses* net : {&test, &loop}) {
      for (const std::string& name : net->written) nets.Write(name, test.written.contains(name));
      for (const std::string& name : net->required) nets.At(name).kept = true;
      for (const std::string& name : net->optional) nets.At(name).kept = true;
    }
    const std::string& condition = setup.spec().inputs[0];
    if (test.written.contains(condition) && nets.At(condition).need != Need::kRequired) {
      setup.Read(condition, true);
    }
    condition_link = nets.LinkOf(condition);
    nets.Read(condition, Need::kOptional);
    nets.At(condition).kept = true;
    nets.Retain(0);
    nets.Declare(setup);
  }
  void Pack(PackContext& ctx) const { nets.Compile(ctx); }
  void Run(OpContext& ctx) const {
    const NestedRun nested(nets, ctx);
    while (true) {
      ctx.CheckCancelled();
      if (cond_spec) nested.Run(1);
      if (!IsTrue(nested.blob(condition_link), ctx.InputName(0))) break;
      nested.Run(0);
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
