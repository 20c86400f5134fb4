#include <map>
#include <set>

#include "core/nested/nested_run.h"

namespace doppio {
namespace {

using Need = NestedNets::Need;

// Caffe2 keeps a workspace for every run of a Do, for the gradient. Inference needs the last at
// most. A scope never changes, since it may be a weight that threads share: Do makes a new one.
struct Scope {
  bool entered = false;
  BlobMap locals{};
};

Blob ScopeBlob(Scope scope) {
  Blob blob;
  blob.Emplace<Scope>(std::move(scope));
  return blob;
}

const Scope& ScopeAt(const OpContext& ctx, int input) {
  const Blob& blob = ctx.InputBlob(input);
  DOPPIO_CHECK(blob.Holds<Scope>(), Quoted(ctx.InputName(input)),
               " must be a scope from CreateScope but holds ", blob.Describe());
  return blob.Get<Scope>();
}

struct CreateScope {
  Blob scope;

  void Configure(Setup&) { scope = ScopeBlob({}); }
  void Run(OpContext& ctx) const { ctx.SetOutput(0, scope); }
};

DOPPIO_OPERATOR(CreateScope).Doc("Makes a scope for Do.").Output("scope", "An unused scope.");

struct HasScope {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kBool, {1}); }
  void Run(OpContext& ctx) const { ctx.Output<bool>(0)[0] = ScopeAt(ctx, 0).entered; }
};

DOPPIO_OPERATOR(HasScope)
    .Doc("Whether a Do has run in a scope.")
    .Input("scope", types::kObject, "From CreateScope.")
    .Output("has_scope", "One bool, of shape [1].");

struct Do {
  std::shared_ptr<const NetSpec> spec;
  std::vector<std::string> inner_blobs;
  std::vector<int64_t> outer_blobs_idx;
  bool reuse_workspace = false;
  NestedNets nets;
  int scope_input = 0, scope_output = 0;
  Blob entered_scope;

  // The outer name of each inner one.
  std::map<std::string, std::string> Bindings(const OpSpec& op) const {
    DOPPIO_CHECK(op.inputs.back() == op.outputs.back(),
                 "its last input and last output must be the same scope but are ",
                 Quoted(op.inputs.back()), " and ", Quoted(op.outputs.back()));
    DOPPIO_CHECK(inner_blobs.size() == outer_blobs_idx.size(), "it has ", inner_blobs.size(),
                 " inner_blobs but ", outer_blobs_idx.size(), " outer_blobs_idx");
    std::vector<std::string> listed(op.inputs.begin(), op.inputs.end() - 1);
    listed.insert(listed.end(), op.outputs.begin(), op.outputs.end() - 1);
    std::set<std::string> unbound(listed.begin(), listed.end());
    DOPPIO_CHECK(!unbound.contains(op.inputs.back()), "its scope is listed twice");
    std::map<std::string, std::string> outer;
    for (size_t i = 0; i < inner_blobs.size(); ++i) {
      const int64_t index = outer_blobs_idx[i];
      DOPPIO_CHECK(index >= 0 && index < std::ssize(listed), "outer_blobs_idx has ", index,
                   " but there are ", listed.size(), " inputs and outputs besides the scope");
      DOPPIO_CHECK(outer.emplace(inner_blobs[i], listed[index]).second, "the inner blob ",
                   Quoted(inner_blobs[i]), " is bound twice");
      DOPPIO_CHECK(unbound.erase(listed[index]) == 1, "the outer blob ", Quoted(listed[index]),
                   " is bound twice");
    }
    DOPPIO_CHECK(unbound.empty(), "the outer blob ", Quoted(*unbound.begin()), " is not bound");
    return outer;
  }

  void Configure(Setup& setup) {
    const OpSpec& op = setup.spec();
    const std::map<std::string, std::string> outer = Bindings(op);
    const NestedNets::Uses body = nets.Load(*spec, setup, {}, kUnlistedBlobs);
    if (nets.unlisted()) setup.AddTraits(kSideEffects);
    for (const std::string& name : body.required) {
      DOPPIO_CHECK(reuse_workspace || outer.contains(name), "its net reads ", Quoted(name),
                   ", which is not one of inner_blobs", Suggestion(name, inner_blobs));
    }
    nets.Read(body);
    for (const std::string& name : body.written) {
      nets.Write(name, true);
      nets.At(name).kept = reuse_workspace;
    }
    for (const std::string& name : inner_blobs) {
      if (nets.unlisted()) nets.Write(name, false);
      if (!nets.At(name).written) nets.Read(name, Need::kOptional);
    }
    nets.Declare(setup, outer);
    scope_input = static_cast<int>(op.inputs.size()) - 1;
    scope_output = static_cast<int>(op.outputs.size()) - 1;
    entered_scope = ScopeBlob({true});
  }

  void Pack(PackContext& ctx) const { nets.Compile(ctx); }
  void Run(OpContext& ctx) const {
    const Scope& before = ScopeAt(ctx, scope_input);
    const NestedRun nested(nets, ctx);
    ctx.SetOutput(scope_output, reuse_workspace ? RunWithLocals(nested, before) : RunFresh(nested));
    nested.Finish();
  }
  Blob RunFresh(const NestedRun& nested) const {
    nested.Run(0);
    return entered_scope;
  }
  Blob RunWithLocals(const NestedRun& nested, const Scope& before) const {
    Scope after{true, before.locals};
    const auto for_locals = [&](const auto& action) {
      for (int i = 0; i < std::ssize(nets.links()); ++i) {
        const NestedNets::Link& link = nets.links()[i];
        if (link.input < 0 && link.output < 0) action(nested.blob(i), after.locals[link.name]);
      }
    };
    for_locals([](Blob& inner, const Blob& kept) { inner = kept; });
    nested.Run(0);
    for_locals([](const Blob& inner, Blob& kept) { kept = inner; });
    return ScopeBlob(std::move(after));
  }
};

DOPPIO_OPERATOR(Do)
    .Doc("Runs a net that sees only the blobs bound to it, under names of its own. Memory does not")
    .Doc("grow with the number of runs.")
    .RequiredArg("net", &Do::spec, "The net.")
    .Arg("inner_blobs", &Do::inner_blobs, "The net's names for the outer blobs.")
    .Arg("outer_blobs_idx", &Do::outer_blobs_idx,
         "The place of each among the inputs followed by the outputs, without the scope.")
    .Arg("reuse_workspace", &Do::reuse_workspace,
         "Whether the net's other blobs stay in the scope for the next Do that sets this.")
    .IgnoredArg("copy_external_blobs")
    .IgnoredArg("saved_fwd_blobs")
    .Inputs("inputs", types::kAnything, "Outer blobs, then a scope from CreateScope.")
    .Outputs("outputs", "Outer blobs, then the same scope.")
    .AllowOverwrite()
    .Traits(kNestedNets);

}  // namespace
}  // namespace doppio
