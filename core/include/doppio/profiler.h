#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "doppio/run_options.h"

namespace doppio {

// An observer that adds up the steps of one net's runs, and keeps a timeline of the first ones.
class DOPPIO_API Profiler : public Observer {
 public:
  struct Row {
    // The user's operators, by name or else by output, and their types. Those that run as one step
    // are joined with "+"; a step that a rewrite added says so in brackets.
    std::string name, type;
    int64_t calls = 0;
    double seconds = 0, flops = 0, bytes = 0;  // Of all calls, without nested nets' steps.
  };

  explicit Profiler(size_t timeline_events = 0) : timeline_limit_(timeline_events) {}

  void OnStep(const StepEvent& event) override;

  std::vector<Row> Steps() const;  // In the net's order.
  std::vector<Row> Types() const;  // The slowest first, with no names.
  // The timeline in Chrome's trace format, which Perfetto opens.
  std::string Trace() const;

 private:
  struct Entry {
    Row row;
    size_t first_seen = 0;
  };
  struct Event {
    const Row* row;
    int thread;
    std::chrono::steady_clock::time_point begin, end;
  };

  const size_t timeline_limit_;
  mutable std::mutex mutex_;
  std::map<std::pair<int, const Origin*>, Entry> rows_;
  std::vector<Event> timeline_;
};

}  // namespace doppio
