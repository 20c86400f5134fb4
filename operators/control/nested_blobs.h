#pragma once

#include <map>
#include <string>
#include <vector>

#include "doppio/net.h"
#include "doppio/operator.h"

namespace doppio {

// A net that is an argument, with the indices of the links that it uses.
struct NestedNet {
  Net net;
  std::vector<int> reads{}, writes{};
};

// Which blobs of an operator's nested nets are which of its own inputs and outputs. The nets run in
// a workspace of their own, so the planner sees all that they touch.
class NestedBlobs {
 public:
  enum class Need : uint8_t { kNothing, kOptional, kRequired };
  struct Link {
    std::string name;
    Need need = Need::kNothing;  // Of the value from before the operator.
    bool written = false;
    int input = -1, output = -1;  // Set by Declare. Both stay -1 for a local blob.
  };

  // Also gives the operator the net's traits, apart from `hidden` ones.
  NestedNet Compile(const NetSpec& spec, Setup& setup, uint32_t hidden = 0);

  // The index of the name's link, which is added if it is new.
  int LinkOf(const std::string& name);
  void Read(const std::string& name, Need need);
  // The old value passes through a write that is not `certain`.
  void Write(const std::string& name, bool certain);
  // Adds all that a net reads and writes.
  void Use(const Net& net);

  // Ties each name to the outer blob of that name, and passes other listed outputs through.
  void Declare(Setup& setup);
  // Ties the names in `outer` to the blobs that they map to, and leaves the others local.
  void Declare(Setup& setup, const std::map<std::string, std::string>& outer);

  const std::vector<Link>& links() const { return links_; }
  // Whether the nets use blobs by names that are unknown until they run.
  bool unlisted() const { return unlisted_; }
  // Whether such names reach the outer workspace.
  bool open() const { return open_; }

 private:
  Link& At(const std::string& name);

  std::vector<Link> links_;
  std::map<std::string, int> index_of_;
  bool unlisted_ = false, open_ = false;
};

}  // namespace doppio
