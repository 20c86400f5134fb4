#include <algorithm>
#include <unordered_map>

#include "core/planner/plan.h"

namespace doppio::internal {

Lists Lists::Inverse(size_t limit) const {
  Lists inverse;
  inverse.ends_.assign(limit + 1, 0);
  for (const int item : items_) ++inverse.ends_[item + 1];
  for (size_t i = 0; i < limit; ++i) inverse.ends_[i + 1] += inverse.ends_[i];
  inverse.items_.resize(items_.size());
  std::vector<size_t> next = inverse.ends_;
  for (int list = 0; list < static_cast<int>(size()); ++list) {
    for (const int item : (*this)[list]) inverse.items_[next[item]++] = list;
  }
  return inverse;
}

Lists FindPredecessors(const Plan& plan, const Lists& users, const Lists& control) {
  std::unordered_map<std::string_view, int> entries;
  for (const int entry : plan.entries) entries[plan.slots[entry].name] = entry;

  Lists predecessors;
  std::vector<int> before;
  int last_effect = -1;
  int last_ordered = -1;
  for (int index = 0; index < static_cast<int>(plan.steps.size()); ++index) {
    const Step& step = plan.steps[index];
    before.assign(control[index].begin(), control[index].end());
    for (const int input : step.inputs) before.push_back(plan.slots[input].writer);
    for (const int output : step.outputs) {
      if (plan.slots[output].home != Slot::Home::kResult) continue;
      // A step that writes a blob waits for the steps that read its old value.
      if (const auto old = entries.find(plan.slots[output].name); old != entries.end()) {
        before.insert(before.end(), users[old->second].begin(), users[old->second].end());
      }
    }
    if ((step.traits & kSideEffects) != 0) {
      // It waits for all earlier steps, so that it never acts after one of them has failed.
      for (int earlier = last_effect; earlier < index; ++earlier) before.push_back(earlier);
      last_effect = index;
    }
    if ((step.traits & kOrdered) != 0) before.push_back(std::exchange(last_ordered, index));
    std::erase_if(before, [&](int other) { return other < 0 || other == index; });
    std::ranges::sort(before);
    before.erase(std::unique(before.begin(), before.end()), before.end());
    predecessors.Append(before);
  }
  return predecessors;
}

Tasks MakeTasks(const Lists& predecessors) {
  const auto count = static_cast<int>(predecessors.size());
  const Lists successors = predecessors.Inverse(predecessors.size());
  std::vector<int> task_of(predecessors.size());
  Lists task_of_step;
  Lists task_predecessors;
  Tasks tasks;
  std::vector<int> before;
  for (int step = 0; step < count; ++step) {
    const std::span<const int> waits_for = predecessors[step];
    if (waits_for.size() == 1 && successors[waits_for[0]].size() == 1) {
      task_of[step] = task_of[waits_for[0]];
    } else {
      task_of[step] = static_cast<int>(task_predecessors.size());
      before.clear();
      for (const int other : waits_for) before.push_back(task_of[other]);
      task_predecessors.Append(before);
      tasks.predecessor_counts.push_back(static_cast<int>(before.size()));
      if (before.empty()) tasks.roots.push_back(task_of[step]);
    }
    task_of_step.Append({&task_of[step], 1});
  }
  tasks.steps = task_of_step.Inverse(task_predecessors.size());
  tasks.successors = task_predecessors.Inverse(task_predecessors.size());
  return tasks;
}

}  // namespace doppio::internal
