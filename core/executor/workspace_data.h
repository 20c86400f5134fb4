#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/executor/feed_tracker.h"
#include "doppio/workspace.h"

namespace doppio {

namespace internal {
class RunState;
}

struct Workspace::Data {
  struct NameHash {
    using is_transparent = void;
    size_t operator()(std::string_view name) const { return std::hash<std::string_view>()(name); }
  };
  // What one net keeps here between runs, for each of its plans.
  struct NetState {
    std::weak_ptr<const internal::Program> program;
    std::vector<std::shared_ptr<internal::RunState>> plans;
  };

  static Data& Of(const Workspace& workspace) { return *workspace.data_; }

  Blob* Find(std::string_view name);
  // Changes whenever a name may have come to stand for another blob.
  uint64_t Layout() const { return layout + (parent != nullptr ? parent->Layout() : 0); }
  void StartStream(uint64_t stream) {
    options.stream = stream;
    random_runs = 0;
  }
  // Frees what nets that are gone have left.
  void DropDeadStates() {
    std::erase_if(states, [](const NetState& state) { return state.program.expired(); });
  }

  WorkspaceOptions options;  // Its pool is never null.
  Data* parent = nullptr;
  std::unordered_map<std::string, Blob, NameHash, std::equal_to<>> blobs;
  std::map<std::string, std::string, std::less<>> forwarded;
  uint64_t layout = 1;
  std::map<std::string, Net, std::less<>> nets;
  std::vector<NetState> states;
  uint64_t random_runs = 0;
  std::optional<uint64_t> entropy;
  uint64_t entropy_generation = 0;    // The child of a fork() draws its own.
  std::atomic<uint64_t> children{0};  // A count that orders nothing.
  internal::FeedTracker feeds;
};

}  // namespace doppio
