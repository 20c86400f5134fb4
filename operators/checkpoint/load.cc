#include <set>

#include "core/base/error_kind.h"
#include "core/tensor/unreadable_blob.h"
#include "doppio/tensor_file.h"
#include "doppio/workspace.h"
#include "operators/checkpoint/location.h"

namespace doppio {
namespace {

struct Load : DbLocation {
  std::string db{}, strip_prefix{}, add_prefix{};
  std::vector<std::string> dbs{}, source_blob_names{};
  bool load_all = false, allow_incomplete = false;

  std::vector<std::string> outputs{};

  void Configure(Setup& setup) {
    const OpSpec& spec = setup.spec();
    DOPPIO_CHECK_AS(kUnsupported, spec.inputs.empty(),
                    "database readers are not supported; name the file in db");
    Format();
    if (dbs.empty()) dbs = {db};
    for (const std::string& path : dbs) DOPPIO_CHECK(!path.empty(), "db or dbs must name a file");
    outputs = spec.outputs;
    DOPPIO_CHECK(source_blob_names.empty() || !load_all, "load_all excludes source_blob_names");
    if (source_blob_names.empty()) source_blob_names = outputs;
    DOPPIO_CHECK(source_blob_names.size() == outputs.size(), "there are ", outputs.size(),
                 " outputs but ", source_blob_names.size(), " source_blob_names");
    if (load_all) setup.AddTraits(kUnlistedBlobs);
    // An output that the files lack keeps its value, which becomes the input of the same index.
    if (MayLackOutputs()) {
      for (const std::string& name : outputs) setup.Read(name, /*optional=*/true);
    }
  }

  void Run(OpContext& ctx) const {
    std::vector<std::string> stored;
    BlobMap blobs = ReadAll(ctx, stored);
    for (int i = 0; i < std::ssize(outputs); ++i) {
      const std::string& name = source_blob_names[i];
      const auto found = blobs.find(name);
      DOPPIO_CHECK(found != blobs.end() || MayLackOutputs(), "there is no blob ", Quoted(name),
                   " in ", Join(dbs), Suggestion(name, stored));
      DOPPIO_CHECK(found == blobs.end() || !found->second.Holds<UnreadableBlob>(), Quoted(name),
                   " is ", found->second.Describe());
      ctx.SetOutput(i, found != blobs.end() ? found->second : ctx.InputBlob(i));
    }
    if (!load_all) return;
    const std::set<std::string_view> listed(outputs.begin(), outputs.end());
    for (auto& [name, blob] : blobs) {
      if (!listed.contains(name)) ctx.workspace().CreateBlob(name) = std::move(blob);
    }
  }

  bool MayLackOutputs() const { return allow_incomplete || load_all; }

  std::string Renamed(std::string_view name) const {
    return Text(add_prefix, StripPrefix(name, strip_prefix));
  }

  // The blobs that are asked for, renamed. `stored` gets all names.
  BlobMap ReadAll(const OpContext& ctx, std::vector<std::string>& stored) const {
    const std::set<std::string_view> sources(source_blob_names.begin(), source_blob_names.end());
    const ReadOptions options{.map = ctx.workspace().options().map_files,
                              .wanted = [&](std::string_view name) {
                                ctx.CheckCancelled();
                                stored.push_back(Renamed(name));
                                return load_all || sources.contains(stored.back());
                              }};
    BlobMap blobs;
    for (const std::string& path : dbs) {
      for (BlobMap read = ReadBlobs(Resolve(ctx, path), options); !read.empty();) {
        BlobMap::node_type blob = read.extract(read.begin());
        blob.key() = Renamed(blob.key());
        const auto result = blobs.insert(std::move(blob));
        DOPPIO_CHECK(result.inserted, "more than one stored blob is named ",
                     Quoted(result.position->first));
      }
    }
    return blobs;
  }
};

DOPPIO_OPERATOR(Load)
    .Doc("Reads blobs from minidb or safetensors files.")
    .Arg("db", &Load::db, "The file.")
    .Arg("dbs", &Load::dbs, "Several files, in place of db. No blob may be in two of them.")
    .With(DeclareDbLocation<Load>)
    .Arg("load_all", &Load::load_all, "Puts every stored blob in the workspace, listed or not.")
    .Arg("allow_incomplete", &Load::allow_incomplete,
         "An output that is not stored keeps its value.")
    .Arg("source_blob_names", &Load::source_blob_names, "The stored name of each output.")
    .Arg("strip_prefix", &Load::strip_prefix, "Stored names lose all up to the first match's end.")
    .Arg("add_prefix", &Load::add_prefix, "Goes in front of stored names, after strip_prefix.")
    .IgnoredArg("keep_device")
    .IgnoredArg("db_options")
    .IgnoredArg("shape")
    .OptionalInputs("readers", types::kAnything, "Caffe2's database readers, which are refused.")
    .OptionalOutputs("blobs", "The stored blobs of these names.")
    .AllowOverwrite();

struct DBExists : DbLocation {
  std::string db_name{};

  void Validate() const { Format(); }
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kBool, {}); }
  void Run(OpContext& ctx) const { ctx.Output<bool>(0)[0] = io::IsFile(Resolve(ctx, db_name)); }
};

DOPPIO_OPERATOR(DBExists)
    .Doc("Tells whether a checkpoint's file exists.")
    .RequiredArg("db_name", &DBExists::db_name, "The file.")
    .With(DeclareDbLocation<DBExists>)
    .Output("exists", "A bool scalar.");

}  // namespace
}  // namespace doppio
