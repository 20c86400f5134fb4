#include <algorithm>
#include <bitset>

#include "core/planner/plan.h"

// Buffers are assigned without knowing sizes, and each grows to its largest value. So a new batch
// size needs no new assignment, and shapes that depend on data share memory like any others.

namespace doppio::internal {
namespace {

// Tells whether one step is sure to have finished when another starts. To take linear time, it
// tracks only the last kWindow steps. For steps further apart it answers no, which is safe: a
// buffer is then not reused.
class Ancestry {
 public:
  explicit Ancestry(const Lists* predecessors) : in_list_order_(predecessors == nullptr) {
    if (in_list_order_) return;
    behind_.resize(predecessors->size());
    for (int step = 0; step < static_cast<int>(behind_.size()); ++step) {
      for (const int before : (*predecessors)[step]) {
        const auto distance = static_cast<size_t>(step - before);
        if (distance < kWindow) (behind_[step] |= behind_[before] << distance).set(distance);
      }
    }
  }

  bool Precedes(int first, int second) const {
    if (in_list_order_ || first >= second) return first < second;
    const auto distance = static_cast<size_t>(second - first);
    return distance < kWindow && behind_[second][distance];
  }

 private:
  static constexpr size_t kWindow = 256;
  bool in_list_order_;
  std::vector<std::bitset<kWindow>> behind_;  // Bit d: the step d places earlier is an ancestor.
};

class Assigner {
 public:
  Assigner(Plan& plan, const Lists& users, const Lists* predecessors)
      : plan_(plan), users_(users), ancestry_(predecessors) {
    Lists targets;
    for (const SlotPlan& slot : plan.slots) {
      targets.Append({&slot.place_in, slot.place_in >= 0 ? 1U : 0U});
    }
    placed_in_ = targets.Inverse(plan.slots.size());
  }

  void Assign() {
    for (int index = 0; index < static_cast<int>(plan_.steps.size()); ++index) {
      const Step& step = plan_.steps[index];
      for (const int output : step.outputs) {
        Acquire(output);
        if (plan_.slots[output].place_in >= 0) Acquire(plan_.slots[output].place_in);
      }
      for (const int input : step.inputs) ReleaseIfLast(plan_.slots[input].root, index);
      for (const int output : step.outputs) ReleaseIfLast(output, index);
    }
  }

 private:
  // Whether, in every valid order of the steps, all uses of `old` end before anything writes
  // `slot` or a value that is placed in it.
  bool IsOverBefore(int old, int slot) const {
    const auto over_before = [&](int written) {
      const std::span<const int> users = users_[old];
      // The first user is the writer, which precedes any others.
      return std::all_of(users.begin() + (users.size() > 1 ? 1 : 0), users.end(), [&](int user) {
        return ancestry_.Precedes(user, plan_.slots[written].writer);
      });
    };
    return over_before(slot) && std::ranges::all_of(placed_in_[slot], over_before);
  }

  void Acquire(int index) {
    SlotPlan& slot = plan_.slots[index];
    if (slot.home != Slot::Home::kArena || slot.buffer >= 0) return;
    // The most recently freed buffer is the likeliest to be in the cache.
    constexpr ptrdiff_t kMostTried = 32;
    const auto last = dead_.rbegin() + std::min(kMostTried, std::ssize(dead_));
    const auto found =
        std::find_if(dead_.rbegin(), last, [&](int old) { return IsOverBefore(old, index); });
    if (found == last) {
      slot.buffer = plan_.buffer_count++;
    } else {
      slot.buffer = plan_.slots[*found].buffer;
      dead_.erase(std::next(found).base());
    }
  }

  void ReleaseIfLast(int slot, int step) {
    if (plan_.slots[slot].home == Slot::Home::kArena && users_[slot].back() == step &&
        !released_[slot]) {
      released_[slot] = true;
      dead_.push_back(slot);
    }
  }

  Plan& plan_;
  const Lists& users_;
  const Ancestry ancestry_;
  Lists placed_in_;
  std::vector<int> dead_;  // Slots whose buffers are free, oldest first.
  std::vector<bool> released_ = std::vector<bool>(plan_.slots.size());
};

}  // namespace

void AssignBuffers(Plan& plan, const Lists& users, const Lists* predecessors) {
  Assigner(plan, users, predecessors).Assign();
}

}  // namespace doppio::internal
