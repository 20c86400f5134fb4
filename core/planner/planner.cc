#include <algorithm>
#include <unordered_map>

#include "core/graph/loader.h"
#include "core/planner/plan.h"
#include "core/tensor/storage.h"
#include "doppio/operator.h"

namespace doppio::internal {
namespace {

using Home = Slot::Home;

struct Publish {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
};

DOPPIO_OPERATOR(Publish)
    .Doc("Puts a value in a blob that its producer could not write directly.")
    .Input("X", types::kAnything, "The value.")
    .Output("Y", "The blob.")
    .Traits(kView | kInternal);

// Whether the value is a view that owns no memory. A fetched view is not, since it must outlive the
// run, and with it the memory of its source.
bool Borrows(const Value& value) {
  return value.producer != nullptr && (value.producer->traits & kView) != 0 &&
         value.producer->outputs[0] == &value && !value.fetched();
}

bool RunsInListOrder(const NetSpec& header) {
  return header.type == "simple" || header.type == "simple_refcount" ||
         header.type == "async_simple" || header.type == "rnn";
}

class Planner {
 public:
  Planner(Graph graph, const Packer& pack)
      : graph_(std::move(graph)), pack_(pack), timings_(ChooseTimings(graph_)) {}

  Plan Make() {
    plan_.header = graph_.header();
    PublishResults();
    timings_.resize(graph_.node_id_limit(), Timing::kEveryRun);
    const std::vector<Node*> nodes = graph_.Nodes();
    const std::vector<Value*> values = graph_.Values();
    slot_of_.assign(values.size(), -1);
    plan_.slots.reserve(values.size());
    for (Value* value : values) {
      if (value->constant && !value->used()) value->constant = Blob();
      if (value->entry() && value->fetched()) SlotOf(value);
    }
    plan_.steps.reserve(nodes.size());
    Lists control;
    for (Node* node : nodes) {
      Step step = MakeStep(*node, timings_[node->id], false);
      if (step.timing != Timing::kEveryRun) {
        plan_.shape_steps.push_back(std::move(step));
        continue;
      }
      plan_.steps.push_back(std::move(step));
      FindPlacements(*node, plan_.steps.back());
      std::vector<int> writers;
      for (const Value* input : node->control_inputs) {
        if (slot_of_[input->id] >= 0) writers.push_back(plan_.slots[slot_of_[input->id]].writer);
      }
      control.Append(writers);
    }
    for (Value* value : values) {
      if (value->constant && slot_of_[value->id] >= 0) KeepConstant(*value);
    }
    Schedule(control);
    return std::move(plan_);
  }

 private:
  Value* InsertPublish(Node* place, Value* value, std::string name) {
    const Node no_origin;
    Value* const copy = graph_.AddValue(name);
    copy->fetched_as.push_back(std::move(name));
    graph_.Insert(place, value->producer != nullptr ? *value->producer : no_origin,
                  {.type = "Publish"}, {value}, {copy});
    return copy;
  }

  // Decides which fetched values their producers write straight into the workspace. A Publish step
  // at the end copies the others there: constants, inputs and shapes, values with a second name,
  // and those whose blob's old value is still to be read.
  void PublishResults() {
    for (Value* value : graph_.Values()) {
      if (value->producer != nullptr && !value->constant &&
          timings_[value->producer->id] == Timing::kEveryRun) {
        continue;
      }
      for (std::string& name : std::exchange(value->fetched_as, {})) {
        if (value->entry() && name == value->name) {
          value->fetched_as.push_back(std::move(name));
        } else {
          InsertPublish(nullptr, value, std::move(name));
        }
      }
    }

    const std::vector<Node*> nodes = graph_.Nodes();
    const std::vector<Value*> values = graph_.Values();
    std::vector<const Value*> root(values.begin(), values.end());
    std::unordered_map<std::string_view, size_t> last_entry_read;
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const Value* input : nodes[i]->inputs) {
        if (root[input->id]->entry()) last_entry_read[root[input->id]->name] = i;
      }
      if (!nodes[i]->outputs.empty() && Borrows(*nodes[i]->outputs[0])) {
        root[nodes[i]->outputs[0]->id] = root[nodes[i]->inputs[0]->id];
      }
    }
    result_name_.resize(values.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (Value* output : nodes[i]->outputs) {
        for (const std::string& name : output->fetched_as) {
          const auto old = last_entry_read.find(name);
          if (result_name_[output->id] == nullptr &&
              (old == last_entry_read.end() || old->second <= i)) {
            result_name_[output->id] = &name;
          } else {
            result_name_.push_back(&InsertPublish(nullptr, output, name)->fetched_as[0]);
          }
        }
      }
    }
  }

  int AddSlot(const Value& value, Home home) {
    const auto index = static_cast<int>(plan_.slots.size());
    plan_.slots.push_back({.name = home == Home::kResult ? *result_name_[value.id] : value.name,
                           .home = home,
                           .optional = value.optional,
                           .root = index});
    if (home == Home::kResult) {
      plan_.results.push_back(index);
      const auto old = entry_named_.find(plan_.slots[index].name);
      if (old != entry_named_.end()) plan_.slots[old->second].replaced = true;
    }
    if (home == Home::kEntry) {
      plan_.entries.push_back(index);
      entry_named_[value.name] = index;
    }
    typed_early_.push_back(true);
    valued_early_.push_back(home == Home::kConstant);
    return slot_of_[value.id] = index;
  }

  int SlotOf(const Value* value) {
    if (slot_of_[value->id] >= 0) return slot_of_[value->id];
    DOPPIO_CHECK(value->producer == nullptr || value->constant, "a rewrite left ",
                 Quoted(value->name), " to be read before it is written");
    return AddSlot(*value, value->constant ? Home::kConstant : Home::kEntry);
  }

  int OutputSlot(const Value& value, const Step& step, bool hidden) {
    if (slot_of_[value.id] >= 0) return slot_of_[value.id];  // A fused step's last part made it.
    Home home = Home::kArena;
    if (result_name_[value.id] != nullptr) {
      home = Home::kResult;
    } else if (Borrows(value)) {
      home = Home::kView;
    } else if (hidden || step.makes_outputs || !value.used() || (step.traits & kView) != 0 ||
               step.timing != Timing::kEveryRun) {
      home = Home::kPrivate;
    }
    const int index = AddSlot(value, home);
    SlotPlan& slot = plan_.slots[index];
    slot.used = hidden || value.used();
    if (step.timing == Timing::kEveryRun) slot.writer = static_cast<int>(plan_.steps.size());
    if (home == Home::kView) slot.root = plan_.slots[step.inputs[0]].root;
    return index;
  }

  // `hidden` marks a part of a fused step other than the last.
  Step MakeStep(Node& node, Timing timing, bool hidden) {
    Step step(node);
    step.timing = timing;
    step.steps_before = plan_.steps.size();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = step.inputs.emplace_back(SlotOf(node.inputs[i]));
      SlotPlan& slot = plan_.slots[input];
      if (slot.home == Home::kEntry && slot.first_reader.empty()) slot.first_reader = node.origins;
      step.reads_values |= InferReadsValues(node, i) && !valued_early_[input];
      step.deferred |= !typed_early_[input];
    }
    for (Node* part : node.parts) {
      step.parts.push_back(MakeStep(*part, timing, part != node.parts.back()));
      step.reads_values |= step.parts.back().reads_values;
    }
    step.deferred |= step.reads_values;
    for (const Value* output : node.outputs) {
      const int slot = step.outputs.emplace_back(OutputSlot(*output, step, hidden));
      typed_early_[slot] = !step.deferred && (node.schema->infer != nullptr || !node.parts.empty());
      valued_early_[slot] = timing == Timing::kWithShapes;
    }
    plan_.defers |= step.deferred;
    if (!node.erased) FindOverwrites(step);
    if (node.schema->pack != nullptr) PackConstants(node, step);
    step.plain = !step.deferred && !step.makes_outputs && (step.traits & kView) == 0 &&
                 step.overwrites.empty() && step.parts.empty() && step.run != nullptr &&
                 (node.schema->pack == nullptr || step.packed.get() != nullptr);
    step.owned_op = std::move(node.op);
    plan_.traits |= step.traits;
    return step;
  }

  // Finds the outputs that go to the blob that one of the step's inputs comes from.
  void FindOverwrites(Step& step) const {
    for (size_t j = 0; j < step.outputs.size(); ++j) {
      const SlotPlan& output = plan_.slots[step.outputs[j]];
      if (output.home != Home::kResult) continue;
      const auto old = entry_named_.find(output.name);
      if (old == entry_named_.end()) continue;
      const auto reads = std::ranges::count_if(
          step.inputs, [&](int input) { return plan_.slots[input].root == old->second; });
      if (reads == 0) continue;
      const auto i =
          static_cast<size_t>(std::ranges::find(step.inputs, old->second) - step.inputs.begin());
      // Of a port that repeats, only the first is known to be read before the output is written.
      const bool may_share =
          reads == 1 && i < std::min(step.listed_inputs, step.schema->inputs.size()) &&
          j < step.schema->outputs.size() && !step.makes_outputs &&
          ((step.traits & kView) != 0 ? i == 0 && j == 0 : AllowsInPlace(*step.schema, i, j));
      step.overwrites.push_back({static_cast<int>(j), old->second, may_share});
    }
  }

  void PackConstants(Node& node, Step& step) {
    for (size_t i = 0; i < step.listed_inputs; ++i) {
      if (node.schema->InputPort(i).packed && !node.inputs[i]->constant) return;
    }
    Packed packed = pack_(plan_.header, node);
    step.packed = std::move(packed.state);
    // Weights are freed as soon as they are packed, so that loading never holds the model twice.
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Value& weight = *node.inputs[i];
      if (packed.needed[i] || weight.tensor() == nullptr || --weight.reads > 0) continue;
      Tensor type_only;
      TensorBinder::Retype(type_only, weight.tensor()->type());
      weight.constant = std::move(type_only);
    }
  }

  // Lets producers write straight into the output of a step that only moves their values there.
  void FindPlacements(const Node& node, const Step& step) {
    if (step.deferred || step.makes_outputs || step.outputs.empty()) return;
    const int target = step.outputs[0];
    const bool result = plan_.slots[target].home == Home::kResult;
    const bool gathers = (step.traits & kGathersInputs) != 0;
    if (result ? (!gathers && (step.traits & kView) == 0) ||
                     entry_named_.contains(plan_.slots[target].name)
               : !gathers || plan_.slots[target].home != Home::kArena) {
      return;
    }
    bool any = false;
    for (size_t i = 0; i < (gathers ? step.inputs.size() : 1); ++i) {
      SlotPlan& input = plan_.slots[step.inputs[i]];
      if (input.home != Home::kArena || node.inputs[i]->reads != 1) continue;
      const Step& writer = plan_.steps[input.writer];
      if ((writer.traits & kGathersInputs) != 0) continue;
      input.place_in = target;
      input.may_stride = (writer.traits & kStridedOutput) != 0 && writer.parts.empty() &&
                         writer.outputs[0] == step.inputs[i];
      any = true;
    }
    if (any && result) plan_.early_results.push_back(target);
  }

  void KeepConstant(Value& value) {
    plan_.slots[slot_of_[value.id]].constant = static_cast<int>(plan_.constants.size());
    plan_.constants.push_back(std::move(*value.constant));
  }

  void Schedule(const Lists& control) {
    if (plan_.steps.size() < 2) return;  // There is no order to choose, and no arena.
    Lists touched;
    std::vector<int> roots;
    for (const Step& step : plan_.steps) {
      roots.clear();
      for (const int input : step.inputs) roots.push_back(plan_.slots[input].root);
      for (const int output : step.outputs) roots.push_back(plan_.slots[output].root);
      touched.Append(roots);
    }
    const Lists users = touched.Inverse(plan_.slots.size());
    if (RunsInListOrder(plan_.header)) return AssignBuffers(plan_, users, nullptr);
    const Lists predecessors = FindPredecessors(plan_, users, control);
    plan_.tasks = MakeTasks(predecessors);
    AssignBuffers(plan_, users, &predecessors);
  }

  Graph graph_;
  const Packer& pack_;
  std::vector<Timing> timings_;  // By node id.
  Plan plan_;
  std::vector<int> slot_of_;                      // By value id.
  std::vector<const std::string*> result_name_;   // By value id: the blob that it is written into.
  std::vector<bool> typed_early_, valued_early_;  // By slot: what is known before the run.
  std::unordered_map<std::string_view, int> entry_named_;
};

}  // namespace

Plan MakePlan(Graph graph, const Packer& pack) { return Planner(std::move(graph), pack).Make(); }

}  // namespace doppio::internal
