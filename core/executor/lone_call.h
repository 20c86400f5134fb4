#pragma once

#include <vector>

#include "core/executor/call.h"
#include "core/threads/thread_state.h"

namespace doppio::internal {

// One node set up to be called at load time, on its inputs' constants and known types.
class LoneCall {
 public:
  LoneCall(const NetSpec& header, const Node& node, ThreadPool& pool);
  LoneCall(const LoneCall&) = delete;
  LoneCall& operator=(const LoneCall&) = delete;

  void Infer() { internal::Infer(call_); }
  Packed Pack(const CompileOptions& options);
  // Infers and runs. All inputs must be constant.
  void Run();
  // Throws the exception that is being handled as an error of this node.
  [[noreturn]] void Rethrow() const { RethrowFrom(call_); }
  // Makes its failed checks the request's fault, and not the model's.
  void BlameRequest() { environment_.in_request = true; }

  Slot& input(size_t i) const { return *call_.inputs[i]; }
  Slot& output(size_t i) const { return *call_.outputs[i]; }
  double flops() const { return call_.flops; }

 private:
  const Node& node_;
  Step step_;
  RunEnvironment environment_;
  std::vector<Slot> slots_;
  std::vector<Slot*> pointers_;
  Call call_;
  ThreadState thread_;
  ThreadScope scope_{thread_};
};

}  // namespace doppio::internal
