#include "core/registry/unknown_arguments.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/edit_distance.h"
#include "core/base/error_kind.h"

namespace doppio {
namespace {

// Both are lists of names with a space between each two.
struct Synonyms {
  std::string_view foreign, real;
};

// What PyTorch, ONNX, NumPy, TensorFlow, Keras, Caffe and MXNet call Caffe2's arguments.
constexpr Synonyms kForeignNames[] = {
    {"axis axes dim dims dimension start_dim begin_norm_axis reduction_indices",
     "axis axes dims dim num_reduce_dim"},
    {"perm permutation dim0 dim1", "axes"},
    {"keepdim keep_dims", "keepdims"},
    {"min minimum a_min min_val minval min_value clip_min clip_value_min low lower", "min min_val"},
    {"max maximum a_max max_val maxval max_value clip_max clip_value_max high upper",
     "max max_val n"},
    {"negative_slope slope leak threshold theta", "alpha"},
    {"gamma factor", "scale"},
    {"approximate", "fast_gelu"},
    {"eps variance_epsilon", "epsilon"},
    {"power pow p", "exponent"},
    {"ord norm_type", "p"},
    {"kernel_size kernel_shape ksize pool_size", "kernel kernels kernel_h kernel_w"},
    {"padding paddings pad_width pad_h pad_w", "pad pads pad_t pad_l pad_b pad_r"},
    {"output_padding", "adj adjs adj_h adj_w"},
    {"dilation_rate dilate rate rates", "dilation dilations dilation_h dilation_w"},
    {"groups num_group", "group"},
    {"global_pool", "global_pooling"},
    {"data_format layout", "order"},
    {"padding_mode pad_mode", "mode"},
    {"fill_value constant_value constant_values", "value"},
    {"scale scales scale_factor scale_h scale_w", "height_scale width_scale"},
    {"scales scale_factor", "scale"},
    {"output_size output_height output_width pooled_height pooled_width", "pooled_h pooled_w"},
    {"transA transpose_a adj_x", "trans_a"},
    {"transB transpose_b adj_y", "trans_b"},
    {"dtype data_type", "to"},
    {"top_k topk", "k"},
    {"local_size depth_radius nsize", "size"},
    {"k knorm", "bias"},
    {"newshape new_shape target_shape", "shape"},
    {"split_size split_sizes split_size_or_sections sections indices_or_sections", "split"},
    {"repeats reps multiples", "tiles"},
    {"mu loc", "mean"},
    {"stddev sigma", "std"},
};

// Names in Caffe2's documentation that its operators do not read.
constexpr Synonyms kMisdocumentedNames[] = {
    {"num_reduce_dims", "num_reduce_dim"}, {"num_groups", "group"}, {"epsilon", "eps"}};

// ONNX's options that Caffe2 has no argument for, on the operators that have the second name.
constexpr Synonyms kForeignOptions[] = {
    {"ceil_mode auto_pad", "legacy_pad"}, {"axes steps", "starts"}, {"select_last_index", "axis"}};

bool Lists(std::string_view list, std::string_view name) {
  return Text(' ', list, ' ').find(Text(' ', name, ' ')) != std::string::npos;
}

// The operator's arguments that `name` stands for in the table.
std::vector<const ArgSchema*> Meanings(std::span<const Synonyms> table, const Schema& schema,
                                       std::string_view name) {
  std::vector<const ArgSchema*> found;
  for (const Synonyms& row : table) {
    if (!Lists(row.foreign, name)) continue;
    for (const ArgSchema& declared : schema.args) {
      if (declared.codec != nullptr && Lists(row.real, declared.name)) found.push_back(&declared);
    }
  }
  return found;
}

// Whether the operator would be the same if `arg` were its argument `real`.
bool Agrees(const Schema& schema, const void* op, const ArgSchema& real, const Argument& arg) {
  const internal::Box changed = schema.copy(op);
  char* const member = static_cast<char*>(changed.get()) + real.offset;
  const std::string before = real.codec->show(member);
  real.codec->read(arg, member);
  return real.codec->show(member) == before;
}

bool IsOff(const Argument& arg) {
  return (arg.kind == Argument::Kind::kInt && arg.i == 0) || arg.s == "NOTSET" ||
         (arg.name == "steps" && std::ranges::count(arg.ints, 1) == std::ssize(arg.ints));
}

// On Doppio's own operators any unknown name is a mistake. On Caffe2's, it must be a near miss of
// an argument that is not set.
void RejectMisspelling(const Schema& schema, const OpSpec& spec, const std::string& name) {
  const size_t near = name.size() >= 8 ? 2 : name.size() >= 3 ? 1 : 0;
  std::vector<std::string> names, close;
  for (const ArgSchema& declared : schema.args) {
    if (declared.codec == nullptr) continue;
    names.emplace_back(declared.name);
    if (EditDistance(name, declared.name, near) <= near && spec.FindArg(declared.name) == nullptr) {
      close.emplace_back(declared.name);
    }
  }
  if (close.empty() && (schema.traits & kNative) == 0) return;
  const std::string suggestion = Suggestion(name, close.empty() ? names : close);
  Fail("it has no argument ", Quoted(name),
       !suggestion.empty() ? suggestion
       : names.empty()     ? "; it takes none"
                           : Text("; it takes ", Join(names)));
}

}  // namespace

void CheckUnknownArgument(const Schema& schema, const OpSpec& spec, const Argument& arg,
                          const void* op) {
  const auto documented = Meanings(kMisdocumentedNames, schema, arg.name);
  if (!documented.empty() && (schema.traits & kNative) == 0) {
    DOPPIO_CHECK(Agrees(schema, op, *documented[0], arg), "Caffe2 ignores the argument ",
                 Quoted(arg.name), ", so its value is not what would be computed; the argument is ",
                 "named ", Quoted(documented[0]->name));
    return;
  }
  const auto meanings = Meanings(kForeignNames, schema, arg.name);
  const auto is_set = [&](const ArgSchema* real) { return spec.FindArg(real->name) != nullptr; };
  DOPPIO_CHECK(meanings.empty() || std::ranges::any_of(meanings, is_set), "it has no argument ",
               Quoted(arg.name), "; did you mean ", Quoted(meanings[0]->name), "?");
  const auto related = Meanings(kForeignOptions, schema, arg.name);
  DOPPIO_CHECK(related.empty() || IsOff(arg), "it has no argument ", Quoted(arg.name), "; see ",
               Quoted(related[0]->name), " in `doppio ops ", schema.name, "`");
  RejectMisspelling(schema, spec, arg.name);
}

}  // namespace doppio
