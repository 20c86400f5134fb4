#include "operators/control/nested_blobs.h"

#include <algorithm>

#include "core/executor/workspace_data.h"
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

Net CompileNested(const NetSpec& spec, Setup& setup, uint32_t hidden) {
  const NestingLevel level;
  // Loading starts no thread, since the pool that the outer net will use is not known here.
  Net net(spec, {.pool = std::make_shared<ThreadPool>(1)});
  setup.AddTraits(net.traits() & ~hidden);
  return net;
}

void NestedBlobs::Read(const std::string& name, Need need) {
  Link& link = links_[name];
  link.need = std::max(link.need, need);
}

void NestedBlobs::Write(const std::string& name, bool certain) {
  links_[name].written = true;
  if (!certain) Read(name, Need::kOptional);
}

void NestedBlobs::Use(const Net& net, bool certain) {
  for (const std::string& name : net.inputs()) Read(name, Need::kRequired);
  for (const std::string& name : net.optional_inputs()) Read(name, Need::kOptional);
  for (const std::string& name : net.outputs()) Write(name, certain);
}

void NestedBlobs::Declare(Setup& setup) {
  for (const std::string& name : setup.spec().outputs) {
    if (!links_[name].written) Write(name, false);
  }
  std::map<std::string, std::string> same;
  for (const auto& [name, link] : links_) same.emplace(name, name);
  Declare(setup, same);
  open_ = (setup.traits() & kUnlistedBlobs) != 0;
}

void NestedBlobs::Declare(Setup& setup, const std::map<std::string, std::string>& outer) {
  const auto inputs = Positions(setup.spec().inputs), outputs = Positions(setup.spec().outputs);
  for (const auto& [inner, name] : outer) {
    Link& link = links_[inner];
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

NestedRun::NestedRun(const NestedBlobs& blobs, const OpContext& ctx)
    : blobs_(blobs), ctx_(ctx), state_(ctx.State<State>()) {
  if (state_.blobs.size() != blobs.links().size()) {
    state_.blobs.clear();
    for (const auto& [name, link] : blobs.links()) state_.blobs.push_back(&blob(name));
  }
  if (blobs.open()) {
    for (const std::string& name : ctx.workspace().Blobs()) {
      blob(name) = ctx.workspace().GetBlob(name);
    }
  }
  auto inner = state_.blobs.begin();
  for (const auto& [name, link] : blobs.links()) {
    if (link.input >= 0) **inner = ctx.InputBlob(link.input);
    ++inner;
  }
}

NestedRun::~NestedRun() {
  for (auto& [name, blob] : state_.workspace.data().blobs) blob = Blob();
}

void NestedRun::Finish() const {
  auto inner = state_.blobs.begin();
  for (const auto& [name, link] : blobs_.links()) {
    if (link.output >= 0) ctx_.SetOutput(link.output, **inner);
    ++inner;
  }
  if (!blobs_.open()) return;
  for (const auto& [name, blob] : state_.workspace.data().blobs) {
    if (!blob.empty() && !blob.tensor().borrowed()) ctx_.workspace().CreateBlob(name) = blob;
  }
}

}  // namespace doppio
