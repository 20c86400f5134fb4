#include "operators/control/nested_blobs.h"

#include <algorithm>

#include "doppio/limits.h"

namespace doppio {
namespace {

class NestingLevel {
 public:
  NestingLevel() {
    DOPPIO_CHECK(depth_ < kMaxNesting, "nets are nested more than ", kMaxNesting, " deep");
    ++depth_;
  }
  NestingLevel(const NestingLevel&) = delete;
  NestingLevel& operator=(const NestingLevel&) = delete;
  ~NestingLevel() { --depth_; }

 private:
  static inline thread_local int depth_ = 0;
};

std::map<std::string_view, int> Positions(const std::vector<std::string>& names) {
  std::map<std::string_view, int> positions;
  for (size_t i = 0; i < names.size(); ++i) positions.emplace(names[i], static_cast<int>(i));
  return positions;
}

}  // namespace

NestedNet NestedBlobs::Compile(const NetSpec& spec, Setup& setup, uint32_t hidden) {
  const NestingLevel level;
  // Loading starts no thread, since the pool that the outer net will use is not known here.
  NestedNet nested{Net(spec, {.pool = std::make_shared<ThreadPool>(1)})};
  const Net& net = nested.net;
  setup.AddTraits(net.traits() & ~hidden);
  unlisted_ |= (net.traits() & kUnlistedBlobs) != 0;
  for (const std::string& name : net.inputs()) nested.reads.push_back(LinkOf(name));
  for (const std::string& name : net.optional_inputs()) nested.reads.push_back(LinkOf(name));
  for (const std::string& name : net.outputs()) nested.writes.push_back(LinkOf(name));
  return nested;
}

int NestedBlobs::LinkOf(const std::string& name) {
  const auto [entry, is_new] = index_of_.try_emplace(name, static_cast<int>(links_.size()));
  if (is_new) links_.push_back({name});
  return entry->second;
}

NestedBlobs::Link& NestedBlobs::At(const std::string& name) {
  const int index = LinkOf(name);
  return links_[index];
}

void NestedBlobs::Read(const std::string& name, Need need) {
  Link& link = At(name);
  link.need = std::max(link.need, need);
}

void NestedBlobs::Write(const std::string& name, bool certain) {
  At(name).written = true;
  if (!certain) Read(name, Need::kOptional);
}

void NestedBlobs::Use(const Net& net) {
  for (const std::string& name : net.inputs()) Read(name, Need::kRequired);
  for (const std::string& name : net.optional_inputs()) Read(name, Need::kOptional);
  for (const std::string& name : net.outputs()) Write(name, true);
}

void NestedBlobs::Declare(Setup& setup) {
  for (const std::string& name : setup.spec().outputs) {
    if (!At(name).written) Write(name, false);
  }
  std::map<std::string, std::string> same;
  for (const Link& link : links_) same.emplace(link.name, link.name);
  Declare(setup, same);
  open_ = unlisted_;
}

void NestedBlobs::Declare(Setup& setup, const std::map<std::string, std::string>& outer) {
  const auto inputs = Positions(setup.spec().inputs), outputs = Positions(setup.spec().outputs);
  for (const auto& [inner, name] : outer) {
    Link& link = At(inner);
    if (const auto listed = inputs.find(name); listed != inputs.end()) {
      link.input = listed->second;
    } else if (link.need != Need::kNothing) {
      link.input = setup.Read(name, link.need == Need::kOptional);
    }
    if (const auto listed = outputs.find(name); listed != outputs.end()) {
      link.output = listed->second;
    } else if (link.written) {
      link.output = setup.Write(name);
    }
  }
}

}  // namespace doppio
