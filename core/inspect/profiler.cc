#include "doppio/profiler.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "doppio/schema.h"

namespace doppio {
namespace {

Profiler::Row NewRow(const StepEvent& event) {
  std::vector<std::string> names, types;
  for (const Origin& origin : event.origins) {
    names.push_back(origin.name.empty() ? origin.output : origin.name);
    types.push_back(origin.type);
  }
  names.erase(std::unique(names.begin(), names.end()), names.end());
  const Schema* const written = types.size() == 1 ? FindSchema(types[0]) : nullptr;
  const bool added = types.empty() || (written != nullptr && written->name != event.type);
  return {Join(names, "+"), added ? Text("[", event.type, "]") : Join(types, "+")};
}

}  // namespace

void Profiler::OnStep(const StepEvent& event) {
  const std::lock_guard lock(mutex_);
  Entry& entry = rows_[{event.step, event.origins.data()}];
  if (entry.row.calls == 0) entry = {NewRow(event), rows_.size()};
  Row& row = entry.row;
  ++row.calls;
  row.seconds +=
      std::max(0.0, std::chrono::duration<double>(event.end - event.begin - event.nested).count());
  row.flops += event.flops;
  row.bytes += event.bytes;
  if (timeline_.size() < timeline_limit_) {
    timeline_.push_back({&row, event.thread, event.begin, event.end});
  }
}

std::vector<Profiler::Row> Profiler::Steps() const {
  const std::lock_guard lock(mutex_);
  // The steps of nested nets have the index of the outer one, and come in the order they first ran.
  std::map<std::pair<int, size_t>, const Row*> ordered;
  for (const auto& [key, entry] : rows_) ordered[{key.first, entry.first_seen}] = &entry.row;
  std::vector<Row> steps;
  for (const auto& [key, row] : ordered) steps.push_back(*row);
  return steps;
}

std::vector<Profiler::Row> Profiler::Types() const {
  std::map<std::string, Row> by_type;
  for (const Row& step : Steps()) {
    Row& row = by_type[step.type];
    row.type = step.type;
    row.calls += step.calls;
    row.seconds += step.seconds;
    row.flops += step.flops;
    row.bytes += step.bytes;
  }
  std::vector<Row> types;
  for (const auto& [type, row] : by_type) types.push_back(row);
  std::ranges::stable_sort(types, std::greater<>(), &Row::seconds);
  return types;
}

std::string Profiler::Trace() const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  const std::lock_guard lock(mutex_);
  nlohmann::json events = nlohmann::json::array();
  std::set<int> threads;
  const auto first = std::ranges::min_element(timeline_, {}, &Event::begin);
  for (const Event& event : timeline_) {
    if (threads.insert(event.thread).second) {
      const std::string name = event.thread == 0 ? "caller" : Text("worker ", event.thread);
      events.push_back({{"ph", "M"},
                        {"name", "thread_name"},
                        {"pid", 1},
                        {"tid", event.thread + 1},
                        {"args", {{"name", name}}}});
    }
    events.push_back({{"ph", "X"},
                      {"name", Text(event.row->type, " ", event.row->name)},
                      {"cat", event.row->type},
                      {"pid", 1},
                      {"tid", event.thread + 1},
                      {"ts", Microseconds(event.begin - first->begin).count()},
                      {"dur", Microseconds(event.end - event.begin).count()}});
  }
  return nlohmann::json{{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}}.dump(
      -1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace doppio
