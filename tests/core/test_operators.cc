#include "tests/core/test_operators.h"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "doppio/operator.h"

namespace doppio {

std::atomic<int> pack_count{0};
std::function<void(int64_t, OpContext&)> on_call;

NetSpec NetOf(const std::vector<std::string>& lines) {
  const auto words = [](std::string text) {
    std::ranges::replace_if(text, [](char c) { return c == ',' || c == '='; }, ' ');
    std::istringstream stream(text);
    std::vector<std::string> list;
    for (std::string word; stream >> word;) list.push_back(word);
    return list;
  };
  NetSpec net{.name = "test"};
  for (const std::string& line : lines) {
    const size_t open = line.find('(');
    const size_t close = line.find(')');
    OpSpec& op = net.ops.emplace_back();
    op.outputs = words(line.substr(0, open));
    op.type = op.outputs.back();
    op.outputs.pop_back();
    op.inputs = words(line.substr(open + 1, close - open - 1));
    const std::vector<std::string> args = words(line.substr(close + 1));
    for (size_t i = 0; i < args.size(); i += 2) {
      op.args.push_back(Argument::Int(args[i], std::stoll(args[i + 1])));
    }
  }
  return net;
}

namespace {

struct TestMix {
  int64_t salt = 0, cost = 0;
  bool fail = false;

  void Infer(InferContext& ctx) const {
    DOPPIO_CHECK(ctx.InputType(0).rank() == 1, "X must be a vector");
    ctx.SetOutput(0, ctx.InputType(0));
    ctx.SetFlops(200.0 * static_cast<double>(cost));
  }
  void Run(OpContext& ctx) const {
    const std::span<int64_t> y = ctx.Output<int64_t>(0);
    DOPPIO_CHECK(!fail || y.size() % 2 == 0, "injected failure");
    ctx.ParallelFor(std::ssize(y), 16, [&](Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) {
        int64_t hash = salt;
        for (int input = 0; input < ctx.input_count(); ++input) {
          const std::span<const int64_t> x = ctx.Input<int64_t>(input);
          hash = MixStep(hash, x[i % std::ssize(x)]);
        }
        y[i] = hash;
      }
    });
  }
};
DOPPIO_OPERATOR(TestMix)
    .Arg("salt", &TestMix::salt, "")
    .Arg("cost", &TestMix::cost, "")
    .Arg("fail", &TestMix::fail, "")
    .Inputs("X", types::kInt64, "")
    .Output("Y", "")
    .AllowInPlace("X", "Y");

struct TestJoin {
  void Infer(InferContext& ctx) const {
    int64_t size = 0;
    for (int i = 0; i < ctx.input_count(); ++i) size += ctx.InputType(i).size();
    ctx.SetOutput(0, DType::kInt64, {size});
    size_t offset = 0;
    for (int i = 0; i < ctx.input_count(); ++i) {
      ctx.PlaceInput(i, offset, ctx.InputType(i).bytes(), ctx.OutputType(0).bytes());
      offset += ctx.InputType(i).bytes();
    }
  }
  void Run(OpContext& ctx) const {
    int64_t* to = ctx.Output<int64_t>(0).data();
    for (int i = 0; i < ctx.input_count(); ++i) {
      if (!ctx.InputIsPlaced(i)) std::ranges::copy(ctx.Input<int64_t>(i), to);
      to += ctx.InputType(i).size();
    }
  }
};
DOPPIO_OPERATOR(TestJoin)
    .Inputs("X", types::kInt64, "")
    .Output("Y", "")
    .AllowOverwrite()
    .Traits(kGathersInputs);

struct TestView {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
};
template <class T>
void OneToOne(const Declaration<T>& declaration) {
  declaration.Input("X", types::kInt64, "").Output("Y", "").AllowOverwrite();
}
DOPPIO_OPERATOR(TestView).With(OneToOne<TestView>).Traits(kView);
DOPPIO_OPERATOR_AS(TestAlias, TestView{}).With(OneToOne<TestView>).Traits(kView | kAlias);

struct TestPrefix {
  void Infer(InferContext& ctx) const {
    const std::span<const int64_t> x = ctx.InputValue(0).values<int64_t>();
    ctx.SetOutput(0, DType::kInt64, {x[0] % std::ssize(x) + 1});
  }
  void Run(OpContext& ctx) const {
    std::copy_n(ctx.Input<int64_t>(0).data(), ctx.OutputType(0).size(),
                ctx.Output<int64_t>(0).data());
  }
};
DOPPIO_OPERATOR(TestPrefix).With(OneToOne<TestPrefix>).ShapeReads("X");

struct TestPacked {
  void Pack(PackContext& ctx) const {
    ++pack_count;
    const std::span<const int64_t> w = ctx.Input<int64_t>(1);
    ctx.Packed<int64_t>() = std::accumulate(w.begin(), w.end(), int64_t{0});
  }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
  void Run(OpContext& ctx) const {
    std::ranges::transform(ctx.Input<int64_t>(0), ctx.Output<int64_t>(0).begin(),
                           [&](int64_t x) { return x + ctx.Packed<int64_t>(); });
  }
};
DOPPIO_OPERATOR(TestPacked)
    .Input("X", types::kInt64, "")
    .Input("W", types::kInt64, "")
    .Output("Y", "")
    .Packs("W");

struct TestRandom {
  void Run(OpContext& ctx) const {
    ctx.MakeOutput(0, {DType::kInt64, {1}});
    ctx.Output<int64_t>(0)[0] = static_cast<int64_t>(ctx.RandomKey() >> 1);
  }
};
DOPPIO_OPERATOR(TestRandom).Output("Y", "").Traits(kRandom | kNative);

struct TestFill {
  int64_t size = 1, value = 0;
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt64, {size}); }
  void Run(OpContext& ctx) const { std::ranges::fill(ctx.Output<int64_t>(0), value); }
};
DOPPIO_OPERATOR(TestFill)
    .Arg("size", &TestFill::size, "")
    .Arg("value", &TestFill::value, "")
    .Output("Y", "");

struct TestCall {
  int64_t id = 0;
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, ctx.InputType(0));
    ctx.SetFlops(1e9);
  }
  void Run(OpContext& ctx) const {
    on_call(id, ctx);
    std::ranges::copy(ctx.Input<int64_t>(0), ctx.Output<int64_t>(0).begin());
  }
};
DOPPIO_OPERATOR(TestCall).With(OneToOne<TestCall>).Arg("id", &TestCall::id, "");
DOPPIO_OPERATOR_AS(TestEffect, TestCall{})
    .With(OneToOne<TestCall>)
    .Arg("id", &TestCall::id, "")
    .Traits(kSideEffects);

struct TestLoad {
  void Run(OpContext& ctx) const { ctx.workspace().Feed("blob", Vector({42})); }
};
DOPPIO_OPERATOR(TestLoad).Traits(kUnlistedBlobs);

}  // namespace
}  // namespace doppio
