#include "doppio/testing/op_tester.h"

#include <algorithm>

#include "core/testing/verdict.h"
#include "doppio/schema.h"
#include "doppio/workspace.h"

namespace doppio {
namespace {

Workspace NewWorkspace(int threads) {
  static const auto three = std::make_shared<ThreadPool>(3);
  return Workspace(
      {.pool = threads == 3 ? three : std::make_shared<ThreadPool>(threads), .seed = 1});
}

Net Compile(const OpSpec& op, const Workspace& workspace, BlobMap constants = {}) {
  return Net(
      {.ops = {op}},
      {.constants = std::move(constants), .rewrite = false, .pool = workspace.options().pool});
}

void Feed(Workspace& workspace, const TensorMap& inputs) {
  for (const auto& [name, tensor] : inputs) workspace.Feed(name, tensor);
}

// Fills the outputs with a pattern, so that a run that skips an element cannot pass on old values.
void Poison(Workspace& workspace, const OpSpec& op) {
  for (const std::string& name : op.outputs) {
    Blob& blob = workspace.CreateBlob(name);
    if (!blob.is_tensor() || blob.tensor().dtype() == DType::kString) continue;
    const bool is_bool = blob.tensor().dtype() == DType::kBool;
    for (std::byte& byte : blob.mutable_tensor().mutable_bytes()) {
      byte = is_bool ? byte ^ std::byte{1} : std::byte{0x7b};
    }
  }
}

}  // namespace

OpTester& OpTester::Arg(Argument arg) {
  spec_.SetArg(std::move(arg));
  return *this;
}

OpTester& OpTester::Engine(std::string engine) {
  spec_.engine = std::move(engine);
  return *this;
}

OpTester& OpTester::Seed(uint32_t seed) {
  spec_.random_seed = seed;
  return *this;
}

OpTester& OpTester::Within(double absolute, double relative) {
  tolerance_ = {absolute, relative};
  return *this;
}

OpTester& OpTester::Input(std::string name, Tensor tensor) {
  spec_.inputs.push_back(name);
  inputs_.insert_or_assign(std::move(name), std::move(tensor));
  return *this;
}

const Tensor& OpTester::input(std::string_view name) const {
  const auto found = inputs_.find(name);
  DOPPIO_CHECK(found != inputs_.end(), "the test has no input ", Quoted(name));
  return found->second;
}

OpTester& OpTester::Outputs(std::vector<std::string> names) {
  spec_.outputs = std::move(names);
  return *this;
}

OpSpec OpTester::CompleteSpec() const {
  OpSpec op = spec_;
  const Schema* const schema = FindSchema(op.type);
  if (schema == nullptr) return op;
  const auto complete = [](std::vector<std::string>& names, const std::vector<PortSchema>& ports,
                           const char* prefix) {
    while (names.size() < ports.size() &&
           (ports[names.size()].count == PortSchema::Count::kOne ||
            ports[names.size()].count == PortSchema::Count::kOneOrMore)) {
      names.push_back(Text(prefix, names.size()));
    }
  };
  if (op.inputs.empty()) complete(op.inputs, schema->inputs, "input ");
  complete(op.outputs, schema->outputs, "output ");
  return op;
}

void OpTester::AddOutput(const std::string& name) {
  std::vector<std::string>& names = spec_.outputs;
  if (std::ranges::count(names, name) > 0) return;
  const Schema* const schema = FindSchema(spec_.type);
  for (size_t i = 0; schema != nullptr && i < schema->outputs.size(); ++i) {
    if (schema->outputs[i].name != name) continue;
    while (names.size() <= i) names.push_back(Text("output ", names.size()));
    if (names[i] != Text("output ", i)) break;  // The test has given it another name.
    names[i] = name;
    return;
  }
  names.push_back(name);
}

OpTester& OpTester::Expect(const std::string& name, const Tensor& want,
                           std::source_location where) {
  AddOutput(name);
  Verdict verdict(where);
  const OpSpec op = CompleteSpec();
  const auto output = static_cast<int>(std::ranges::find(op.outputs, name) - op.outputs.begin());
  const auto check = [&](const char* how, const Workspace& workspace, const std::string& blob) {
    verdict.Add(WhyNotNear(workspace.Fetch(blob), want, tolerance_),
                Text(op.type, "'s ", name, ", ", how, ": "));
  };
  ForEachSimdTarget([&] {
    Workspace workspace = NewWorkspace(1);
    const Net net = Compile(op, workspace);
    Feed(workspace, inputs_);
    net.Run(workspace);
    check("on one thread", workspace, name);
    if ((net.traits() & kRandom) == 0) {
      Poison(workspace, op);
      Feed(workspace, inputs_);
      net.Run(workspace);
      check("run again", workspace, name);
    }

    Workspace threaded = NewWorkspace(3);
    Compile(op, threaded, BlobMap(inputs_.begin(), inputs_.end())).Run(threaded);
    check("on three threads, from constants", threaded, name);

    for (const auto& [input, shared_output] : FindSchema(op.type)->in_place) {
      if (shared_output != output || std::cmp_greater_equal(input, op.inputs.size())) continue;
      OpSpec in_place = op;
      const std::string& blob = in_place.outputs[output] = op.inputs[input];
      Workspace own = NewWorkspace(1);
      Feed(own, inputs_);
      own.Feed(blob, own.Fetch(blob).Clone());
      Compile(in_place, own).Run(own);
      check("in place", own, blob);
    }
  });
  return *this;
}

void OpTester::ExpectLoadError(std::string_view text, std::source_location where) const {
  ExpectThrows([&] { Compile(CompleteSpec(), NewWorkspace(1)); }, text, where);
}

void OpTester::ExpectError(std::string_view text, std::source_location where) const {
  Verdict verdict(where);
  ForEachSimdTarget([&] { verdict.Add(WhyNotThrown([&] { Run(); }, text)); });
}

std::vector<Tensor> OpTester::Run(int threads) const {
  const OpSpec op = CompleteSpec();
  Workspace workspace = NewWorkspace(threads);
  Feed(workspace, inputs_);
  Compile(op, workspace).Run(workspace);
  std::vector<Tensor> outputs;
  for (const std::string& name : op.outputs) outputs.push_back(workspace.GetBlob(name).tensor());
  return outputs;
}

}  // namespace doppio
