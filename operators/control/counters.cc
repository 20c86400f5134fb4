#include <algorithm>
#include <atomic>

#include "doppio/operator.h"

// What loops and plans count and check with.

namespace doppio {
namespace {

// Changed in place, so that a plan's concurrent steps can share one. It orders nothing else.
struct Counter {
  explicit Counter(int64_t start) : count(start) {}
  std::atomic<int64_t> count;
};

struct CreateCounter {
  int64_t init_count = 0;

  void Validate() const {
    DOPPIO_CHECK(init_count >= 0, "init_count must not be negative but is ", init_count);
  }
  void Run(OpContext& ctx) const {
    Blob counter;
    counter.Emplace<Counter>(init_count);
    ctx.SetOutput(0, counter);
  }
};

DOPPIO_OPERATOR(CreateCounter)
    .Doc("Makes a counter that threads can share.")
    .Arg("init_count", &CreateCounter::init_count, "Its first value.")
    .Output("counter", "The counter.")
    .Traits(kOrdered);

enum class Action : uint8_t { kCountDown, kCountUp, kCheckDone, kRetrieve, kReset };

struct UseCounter : CreateCounter {
  Action action = Action::kRetrieve;

  bool GivesBool() const { return action == Action::kCountDown || action == Action::kCheckDone; }
  void Infer(InferContext& ctx) const {
    ctx.SetOutput(0, GivesBool() ? DType::kBool : DType::kInt64, {});
  }
  // Returns the value before the action.
  int64_t Apply(std::atomic<int64_t>& count) const {
    if (action == Action::kCountDown) return count.fetch_sub(1);
    if (action == Action::kCountUp) return count.fetch_add(1);
    return action == Action::kReset ? count.exchange(init_count) : count.load();
  }
  void Run(OpContext& ctx) const {
    const Blob& blob = ctx.InputBlob(0);
    DOPPIO_CHECK(blob.Holds<Counter>(), Quoted(ctx.InputName(0)),
                 " must be a counter from CreateCounter but holds ", blob.Describe());
    const int64_t before = Apply(blob.Get<Counter>().count);
    if (GivesBool()) {
      ctx.Output<bool>(0)[0] = before <= 0;
    } else if (ctx.output_count() > 0) {
      ctx.Output<int64_t>(0)[0] = before;
    }
  }
};

void OnCounter(const Declaration<UseCounter>& op) {
  op.Input("counter", types::kObject, "From CreateCounter.").Traits(kOrdered);
}

DOPPIO_OPERATOR_AS(CountDown, UseCounter{{}, Action::kCountDown})
    .Doc("Takes one from a counter.")
    .With(OnCounter)
    .Output("done", "Whether it had already reached zero.");
DOPPIO_OPERATOR_AS(CountUp, UseCounter{{}, Action::kCountUp})
    .Doc("Adds one to a counter.")
    .With(OnCounter)
    .Output("previous_count", "Its value before, as an int64 scalar.");
DOPPIO_OPERATOR_AS(CheckCounterDone, UseCounter{{}, Action::kCheckDone})
    .Doc("Tests a counter without changing it.")
    .With(OnCounter)
    .Output("done", "Whether it has reached zero.");
DOPPIO_OPERATOR_AS(RetrieveCount, UseCounter{{}, Action::kRetrieve})
    .Doc("Reads a counter.")
    .With(OnCounter)
    .Output("count", "Its value, as an int64 scalar.");
DOPPIO_OPERATOR_AS(ResetCounter, UseCounter{{}, Action::kReset})
    .Doc("Sets a counter.")
    .With(OnCounter)
    .Arg("init_count", &UseCounter::init_count, "Its new value.")
    .OptionalOutput("previous_value", "Its value before, as an int64 scalar.");

struct Iter {
  int input = 0;

  void Configure(Setup& setup) {
    const OpSpec& op = setup.spec();
    if (op.inputs.empty()) input = setup.Read(op.outputs[0], true);
    DOPPIO_CHECK(op.inputs.empty() || op.inputs.back() == op.outputs[0],
                 "it must work in place, but reads ", Quoted(op.inputs.back()), " and writes ",
                 Quoted(op.outputs[0]));
  }
  void Infer(InferContext& ctx) const {
    const TensorType& count = ctx.InputType(input);
    if (count.dtype == DType::kUndefined) return ctx.SetOutput(0, DType::kInt64, {1});
    DOPPIO_CHECK(count.dtype == DType::kInt64 && count.size() == 1,
                 "the count must be one int64 but is ", count);
    ctx.SetOutput(0, count);
  }
  void Run(OpContext& ctx) const {
    const int64_t count = ctx.InputBlob(input).empty() ? 0 : ctx.Input<int64_t>(input)[0];
    DOPPIO_CHECK(count >= 0, "the count must not be negative but is ", count);
    ctx.Output<int64_t>(0)[0] = CheckedAdd(count, 1);
  }
};

DOPPIO_OPERATOR(Iter)
    .Doc("Adds one to a count of iterations, in place.")
    .OptionalInput("count", types::kInt64, "One int64. Unlisted, it starts at 0 if it is missing.")
    .Output("next", "The same blob.")
    .AllowInPlace("count", "next");

DOPPIO_OPERATOR_AS(AtomicIter, Iter{1})
    .Doc("Iter for a plan's concurrent steps. No count is lost, since nets that write the same")
    .Doc("blob take turns.")
    .Input("mutex", types::kObject, "From CreateMutex.")
    .Input("count", types::kInt64, "One int64.")
    .Output("next", "The same blob.")
    .AllowInPlace("count", "next");

struct CreateMutex {
  void Run(OpContext& ctx) const {
    Blob token;
    token.Emplace<CreateMutex>();
    ctx.SetOutput(0, token);
  }
};

DOPPIO_OPERATOR(CreateMutex)
    .Doc("Makes the first input of AtomicIter, which needs no lock of its own.")
    .Output("mutex", "An object without content.");

struct Assert {
  std::string error_msg;

  void Run(OpContext& ctx) const {
    Dispatch<bool, int32_t, int64_t>(ctx.InputType(0).dtype, [&]<class T>(T zero) {
      const std::span<const T> x = ctx.Input<T>(0);
      const auto found = std::find(x.begin(), x.end(), zero);
      DOPPIO_CHECK(found == x.end(), "element ", found - x.begin(), " is false",
                   error_msg.empty() ? "" : ": ", error_msg);
    });
  }
};

DOPPIO_OPERATOR(Assert)
    .Doc("Fails the run unless every element is true, or not zero.")
    .Arg("error_msg", &Assert::error_msg, "Added to the error.")
    .Input("X", types::kBool | types::kIndex, "A tensor of any shape.")
    .Traits(kSideEffects);

}  // namespace
}  // namespace doppio
