#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/planner/plan.h"
#include "doppio/operator.h"

namespace doppio {

// The nets that an operator holds, as subgraphs of its node.
//
// Configure loads them and ties their blobs to the operator's inputs and outputs, so that the outer
// graph sees all that they touch. Pack compiles them with the outer net's constants, and with only
// those results that the outer net uses. Run runs them through a NestedRun.
class NestedNets {
 public:
  enum class Need : uint8_t { kNothing, kOptional, kRequired };
  // One blob of the nested nets.
  struct Link {
    std::string name;
    Need need = Need::kNothing;  // Of the value from before the operator.
    bool written = false;
    bool kept = false;            // The operator, or a later run of a net, reads what a net writes.
    int input = -1, output = -1;  // The operator's. Both are -1 for a local blob.
  };
  // The names that one net reads before it writes them, and those that it leaves.
  struct Uses {
    std::set<std::string> required, optional, written;
  };

  // Adds a net, numbered from 0, and gives the operator its traits, apart from `hidden` ones.
  // Without `fetch`, the net may leave every blob that it writes.
  Uses Load(NetSpec spec, Setup& setup, std::optional<std::vector<std::string>> fetch = {},
            uint32_t hidden = 0);

  // The index of the name's link, which is added if it is new.
  int LinkOf(const std::string& name);
  Link& At(const std::string& name);
  void Read(const std::string& name, Need need);
  // Reads all that a net does, apart from the required names that are `ready` by then.
  void Read(const Uses& uses, const std::set<std::string>& ready = {});
  // The old value passes through a write that is not `certain`.
  void Write(const std::string& name, bool certain);
  // Says that the operator reads this input itself. Other constants go to the nets alone.
  void Retain(int input) { retained_.insert(input); }

  // Ties each name to the outer blob of that name, and passes other listed outputs through.
  void Declare(Setup& setup);
  // Ties the names in `outer` to the blobs that they map to, and leaves the others as they are.
  void Declare(Setup& setup, const std::map<std::string, std::string>& outer);

  // Uses up the subgraphs, and makes the operator's packed state.
  void Compile(const PackContext& ctx) const;

  // For passes, between Load and Compile. The net must not use unlisted blobs.
  Graph& graph(int net) const { return graphs_[net]->front(); }
  const std::vector<Link>& links() const { return links_; }
  // -1 if there is no such link.
  int Find(const std::string& name) const;
  // Whether the nets use blobs by names that are unknown until they run.
  bool unlisted() const { return unlisted_; }
  // Whether such names reach the outer workspace.
  bool open() const { return open_; }

 private:
  friend class NestedRun;
  class Compiler;

  struct CompiledNet {
    std::vector<internal::Plan> plans;
    std::vector<int> reads, writes;  // Links.
    // Why the outer net's constants do not suit it. That is an error only if it comes to run.
    std::exception_ptr failure;
  };
  struct Compiled {
    std::vector<CompiledNet> nets;
    // By link: a weight that is not constant. It is copied out of borrowed memory, which has no
    // version and so would be packed again in every turn of a loop.
    std::vector<bool> packed_at_run_time;
  };

  std::vector<std::shared_ptr<std::vector<Graph>>> graphs_;  // The pieces of each net.
  std::vector<Link> links_;
  std::map<std::string, int> index_of_;
  std::set<int> retained_;
  bool unlisted_ = false, open_ = false;
};

}  // namespace doppio
