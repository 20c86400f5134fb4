#include <algorithm>
#include <charconv>

#include "core/io/save_options.h"
#include "doppio/tensor_file.h"
#include "operators/checkpoint/location.h"

namespace doppio {
namespace {

struct Save : DbLocation {
  std::string db{}, strip_prefix{}, options{};
  std::vector<std::string> blob_name_overrides{};
  std::optional<int64_t> chunk_size{};

  struct Stored {
    int input = 0;
    MinidbLayout layout{};
  };
  std::map<std::string, Stored> stored{};
  FileFormat format = FileFormat::kUnknown;

  void Configure(Setup& setup) {
    DOPPIO_CHECK(!db.empty(), "db must name a file");
    format = Format() != FileFormat::kUnknown ? Format() : TensorFormatOfPath(db);
    const std::vector<std::string> names = StoredNames(setup.spec().inputs);
    MinidbLayout common;
    if (chunk_size && *chunk_size != -1) {
      DOPPIO_CHECK(*chunk_size >= 0, "chunk_size must be -1, 0 or positive, but is ", *chunk_size);
      common.chunk_size = *chunk_size == 0 ? MinidbLayout::kOneChunk : *chunk_size;
    }
    const std::vector<MinidbLayout> chosen = io::ChooseLayouts(options, names, common);
    for (size_t i = 0; i < names.size(); ++i) {
      DOPPIO_CHECK(stored.emplace(names[i], Stored{static_cast<int>(i), chosen[i]}).second,
                   "two blobs would be saved as ", Quoted(names[i]));
      DOPPIO_CHECK(format == FileFormat::kMinidb || !chosen[i].bfloat16,
                   "options can ask for bfloat16 only with db_type minidb");
    }
  }

  void Run(OpContext& ctx) const { Write(ctx, db); }

  std::vector<std::string> StoredNames(std::vector<std::string> inputs) const {
    if (blob_name_overrides.empty()) {
      for (std::string& name : inputs) name = std::string(StripPrefix(name, strip_prefix));
      return inputs;
    }
    DOPPIO_CHECK(strip_prefix.empty(), "blob_name_overrides excludes strip_prefix");
    DOPPIO_CHECK(blob_name_overrides.size() == inputs.size(), "there are ", inputs.size(),
                 " inputs but ", blob_name_overrides.size(), " blob_name_overrides");
    return blob_name_overrides;
  }

  void Write(const OpContext& ctx, const std::string& file) const {
    BlobMap blobs;
    for (const auto& [name, how] : stored) {
      blobs.emplace_hint(blobs.end(), name, ctx.InputBlob(how.input));
    }
    const std::string path = Resolve(ctx, file);
    if (format != FileFormat::kMinidb) return WriteBlobs(path, blobs, format);
    WriteMinidb(path, blobs, [&](const std::string& name) {
      ctx.CheckCancelled();
      return stored.at(name).layout;
    });
  }
};

template <class Op>
void DeclareSave(const Declaration<Op>& op) {
  op.Doc("It writes a temporary file and renames it, so a failure leaves an older file intact.")
      .RequiredArg("db", &Save::db, "The file.")
      .With(DeclareDbLocation<Op>)
      .Arg("strip_prefix", &Save::strip_prefix, "Names lose all up to the first match's end.")
      .Arg("blob_name_overrides", &Save::blob_name_overrides, "The name to store for each input.")
      .Arg("chunk_size", &Save::chunk_size,
           "The elements in a record of a minidb: 0 for all, and -1 or unset for a million.")
      .Arg("options", &Save::options,
           "A binary SerializationOptions message, which sets chunk sizes or bfloat16 by name.")
      .IgnoredArg("db_options");
}

DOPPIO_OPERATOR(Save)
    .Doc("Writes blobs to a minidb or safetensors file.")
    .With(DeclareSave<Save>)
    .Inputs("blobs", types::kAnything, "Tensors; for a minidb, strings and indexes too.");

// What printf would make of a pattern with at most one integer in it. A net's own text is not safe
// to hand to printf.
std::string WithNumber(std::string_view pattern, int64_t number) {
  constexpr size_t kMaxWidth = 64;
  std::string text;
  bool used = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '%' || pattern.substr(++at).starts_with('%')) {
      text += pattern[at];
      continue;
    }
    const std::string_view field = pattern.substr(at);
    size_t width = 0;
    const char* digits_end = std::from_chars(field.data(), field.data() + field.size(), width).ptr;
    at = pattern.find_first_not_of('l', static_cast<size_t>(digits_end - pattern.data()));
    DOPPIO_CHECK(!std::exchange(used, true) && width <= kMaxWidth && at < pattern.size() &&
                     (pattern[at] == 'd' || pattern[at] == 'i' || pattern[at] == 'u'),
                 "db can have one pattern such as %d or %05d, but is ", Quoted(pattern));
    std::string digits = Text(number);
    const bool zeros = field.starts_with('0');
    digits.insert(zeros && number < 0 ? 1 : 0, width - std::min(width, digits.size()),
                  zeros ? '0' : ' ');
    text += digits;
  }
  return text;
}

struct Checkpoint : Save {
  int64_t every = 1;

  void Validate() const {
    DOPPIO_CHECK(every > 0, "every must be positive, but is ", every);
    WithNumber(db, 0);
  }
  void Run(OpContext& ctx) const {
    DOPPIO_CHECK(ctx.Input(0).size() == 1, "the iteration must be one number, but is ",
                 ctx.InputType(0));
    const int64_t iteration = ctx.Input<int64_t>(0)[0];
    if (iteration % every == 0) Write(ctx, WithNumber(db, iteration));
  }
};

DOPPIO_OPERATOR(Checkpoint)
    .Doc("Saves blobs at every few iterations. A pattern such as %05d in db gets the iteration.")
    .With(DeclareSave<Checkpoint>)
    .Arg("every", &Checkpoint::every, "Saves when the iteration is a multiple of this.")
    .Input("iteration", types::kInt64, "One number, which is saved too.")
    .OptionalInputs("blobs", types::kAnything, "As for Save.");

}  // namespace
}  // namespace doppio
