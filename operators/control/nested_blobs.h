#pragma once

#include <map>
#include <string>
#include <vector>

#include "doppio/net.h"
#include "doppio/operator.h"
#include "doppio/workspace.h"

namespace doppio {

// Compiles a net that is an argument, and gives the operator its traits, apart from `hidden` ones.
Net CompileNested(const NetSpec& spec, Setup& setup, uint32_t hidden = 0);

// Which blobs of an operator's nested nets are which of its own inputs and outputs. The nets run in
// a workspace of their own, so the planner sees all that they touch.
class NestedBlobs {
 public:
  enum class Need : uint8_t { kNothing, kOptional, kRequired };
  struct Link {
    Need need = Need::kNothing;  // Of the value from before the operator.
    bool written = false;
    int input = -1, output = -1;  // Set by Declare. Both stay -1 for a local blob.
  };
  using Links = std::map<std::string, Link, std::less<>>;

  void Read(const std::string& name, Need need);
  // The old value passes through a write that is not `certain`.
  void Write(const std::string& name, bool certain);
  // Adds all that a net reads and writes.
  void Use(const Net& net, bool certain);

  // Ties each name to the outer blob of that name, and passes other listed outputs through.
  void Declare(Setup& setup);
  // Ties the names in `outer` to the blobs that they map to, and leaves the others local.
  void Declare(Setup& setup, const std::map<std::string, std::string>& outer);

  const Links& links() const { return links_; }
  // Whether the nets use the outer workspace by names that are unknown until they run.
  bool open() const { return open_; }

 private:
  Links links_;
  bool open_ = false;
};

// One run of an operator's nested nets. It starts with the operator's inputs in their workspace,
// and leaves that workspace empty, since inputs may be borrowed and belong to one request.
class NestedRun {
 public:
  NestedRun(const NestedBlobs& blobs, const OpContext& ctx);
  NestedRun(const NestedRun&) = delete;
  NestedRun& operator=(const NestedRun&) = delete;
  ~NestedRun();

  void Run(const Net& net) const { ctx_.RunNested(net, state_.workspace); }
  // The reference is good for the whole run.
  Blob& blob(std::string_view name) const { return state_.workspace.CreateBlob(name); }
  // Gives the operator's outputs.
  void Finish() const;

 private:
  struct State {
    Workspace workspace;
    std::vector<Blob*> blobs;  // One for each link, in order.
  };

  const NestedBlobs& blobs_;
  const OpContext& ctx_;
  State& state_;
};

}  // namespace doppio
