#include "doppio/workspace.h"

#include <algorithm>

#include "core/base/mix.h"
#include "core/executor/workspace_data.h"
#include "doppio/run_options.h"

namespace doppio {
namespace {

Blob& Writable(Workspace::Data& data, std::string_view name) {
  if (const auto own = data.blobs.find(name); own != data.blobs.end()) return own->second;
  if (const auto target = data.forwarded.find(name); target != data.forwarded.end()) {
    return Writable(*data.parent, target->second);
  }
  const Blob* const inherited = data.Find(name);
  ++data.layout;
  return data.blobs.emplace(name, inherited != nullptr ? *inherited : Blob()).first->second;
}

}  // namespace

Blob* Workspace::Data::Find(std::string_view name) {
  if (const auto own = blobs.find(name); own != blobs.end()) return &own->second;
  if (parent == nullptr) return nullptr;
  const auto target = forwarded.find(name);
  return parent->Find(target != forwarded.end() ? target->second : name);
}

Workspace::Workspace() : Workspace(WorkspaceOptions()) {}

Workspace::Workspace(WorkspaceOptions options) : data_(std::make_unique<Data>()) {
  if (!options.pool) options.pool = ThreadPool::Default();
  data_->options = std::move(options);
}

Workspace::Workspace(Workspace&&) noexcept = default;
Workspace& Workspace::operator=(Workspace&&) noexcept = default;
Workspace::~Workspace() = default;

Workspace Workspace::NewChild(const std::map<std::string, std::string>& forwarded) const {
  for (const auto& [name, target] : forwarded) GetBlob(target);
  Workspace child(data_->options);
  child.data_->parent = data_.get();
  child.data_->forwarded.insert(forwarded.begin(), forwarded.end());
  child.data_->StartStream(
      Mix(~data_->options.stream, data_->children.fetch_add(1, std::memory_order_relaxed)));
  return child;
}

Blob& Workspace::CreateBlob(std::string_view name) {
  Blob& blob = Writable(*data_, name);
  data_->feeds.Touch(&blob, internal::FeedTracker::Access::kWritable);
  return blob;
}

const Blob* Workspace::FindBlob(std::string_view name) const { return data_->Find(name); }

const Blob& Workspace::GetBlob(std::string_view name) const {
  const Blob* const blob = FindBlob(name);
  DOPPIO_CHECK(blob != nullptr, "the workspace has no blob ", Quoted(name),
               Suggestion(name, Blobs()));
  return *blob;
}

bool Workspace::RemoveBlob(std::string_view name) {
  const auto found = data_->blobs.find(name);
  if (found == data_->blobs.end()) return false;
  data_->feeds.Forget(&found->second);
  data_->blobs.erase(found);
  ++data_->layout;
  return true;
}

std::vector<std::string> Workspace::Blobs() const {
  std::vector<std::string> names;
  for (const Data* data = data_.get(); data != nullptr; data = data->parent) {
    for (const auto& [name, blob] : data->blobs) names.push_back(name);
    for (const auto& [name, target] : data->forwarded) names.push_back(name);
  }
  std::erase_if(names, [&](const std::string& name) { return !HasBlob(name); });
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

void Workspace::Feed(std::string_view name, Tensor tensor) {
  Blob& blob = Writable(*data_, name);
  data_->feeds.Touch(&blob, internal::FeedTracker::Access::kFed);
  blob.mutable_tensor() = std::move(tensor);
}

const Tensor& Workspace::Fetch(std::string_view name) const {
  const Blob& blob = GetBlob(name);
  DOPPIO_CHECK(blob.is_tensor(), "the blob ", Quoted(name), " holds ", blob.Describe(),
               ", not a tensor");
  return blob.tensor();
}

void Workspace::RunOperatorOnce(OpSpec op) {
  NetSpec net;
  net.ops.push_back(std::move(op));
  RunNetOnce(std::move(net));
}

void Workspace::RunNetOnce(NetSpec net) {
  try {
    Net(std::move(net), {.rewrite = false, .pool = data_->options.pool}).Run(*this);
  } catch (...) {
    data_->DropDeadStates();
    throw;
  }
  data_->DropDeadStates();
}

const Net& Workspace::CreateNet(NetSpec net, bool overwrite) {
  const std::string name = net.name;
  DOPPIO_CHECK(!name.empty(), "a net needs a name to be kept in a workspace");
  DOPPIO_CHECK(overwrite || !data_->nets.contains(name), "the workspace has a net ", Quoted(name),
               " already; pass `overwrite` to replace it");
  Net compiled(std::move(net), {.pool = data_->options.pool});
  const Net& kept = data_->nets.insert_or_assign(name, std::move(compiled)).first->second;
  data_->DropDeadStates();
  return kept;
}

void Workspace::RunNet(std::string_view name) { RunNet(name, RunOptions()); }

void Workspace::RunNet(std::string_view name, const RunOptions& options) {
  if (const auto found = data_->nets.find(name); found != data_->nets.end()) {
    return found->second.Run(*this, options);
  }
  std::vector<std::string> names;
  for (const auto& [known, net] : data_->nets) names.push_back(known);
  Fail("the workspace has no net ", Quoted(name),
       names.empty() ? "" : Text("; it has ", Join(names)), Suggestion(name, names));
}

const WorkspaceOptions& Workspace::options() const { return data_->options; }

}  // namespace doppio
