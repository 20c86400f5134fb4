#include <algorithm>

#include "core/base/error_kind.h"
#include "kernels/common/window.h"
#include "operators/pad/pad.h"

namespace doppio {
namespace {

struct PadImage {
  PadOp op;
  Order order = Order::kNchw;
  std::optional<int64_t> pad, top, left, bottom, right;
  int64_t legacy_pad = 0;
  bool global_pooling = false;

  // Caffe2 reads the window of a pool here, and refuses these unless they are 1.
  static constexpr const char* kWindowArguments[] = {"stride",     "stride_h", "stride_w",
                                                     "strides",    "dilation", "dilation_h",
                                                     "dilation_w", "dilations"};

  void Configure(Setup& setup) {
    for (const char* name : kWindowArguments) {
      const Argument* const arg = setup.spec().FindArg(name);
      if (arg == nullptr) continue;
      const auto is_one = [](int64_t value) { return value == 1; };
      DOPPIO_CHECK(arg->kind == Argument::Kind::kInts ? std::ranges::all_of(arg->ints, is_one)
                                                      : is_one(arg->i),
                   "padding supports no ", Quoted(name), " other than 1");
    }
    const bool sides = top || left || bottom || right;
    DOPPIO_CHECK(op.pads.empty() || !(pad || sides),
                 "expected either \"pads\" or the pads of single sides, but got both");
    if (op.pads.empty()) {
      op.pads = {top.value_or(0), left.value_or(0), bottom.value_or(0), right.value_or(0)};
    }
    if (pad) op.pads.assign(4, *pad);
    op.axes = order == Order::kNchw ? std::vector<int64_t>{2, 3} : std::vector<int64_t>{1, 2};
  }

  void Validate() const {
    DOPPIO_CHECK(legacy_pad == 0, "expected explicit pads but got the legacy_pad ", legacy_pad);
    DOPPIO_CHECK_AS(kUnsupported, !global_pooling, "padding does not support global_pooling");
    op.Validate();
  }

  void Infer(InferContext& ctx) const {
    DOPPIO_CHECK(ctx.InputShape(0).rank() == 4, "expected images of rank 4 but ",
                 Quoted(ctx.InputName(0)), " has the shape ", ctx.InputShape(0));
    op.Infer(ctx);
  }

  void Run(OpContext& ctx) const { op.Run(ctx); }
};

DOPPIO_OPERATOR(PadImage)
    .Doc(
        "Pads the height and the width of images. A negative pad crops. A reflect pad must be "
        "smaller than its dimension. Strides and dilations, if given, must be 1.")
    .With(&PadImage::op,
          [](const Declaration<PadOp>& op) {
            op.ChoiceArg("mode", &PadOp::mode, {"constant", "reflect", "edge"},
                         "What fills the border.")
                .Arg("value", &PadOp::value, "The constant.")
                .Arg("pads", &PadOp::pads, "The pads at the top, left, bottom and right.");
            PadOp::DeclareTraits(op, 4);
          })
    .Arg("pad", &PadImage::pad, "One pad for all sides, which overrides those of single sides.")
    .Arg("pad_t", &PadImage::top, "The pad at the top; by default 0.")
    .Arg("pad_l", &PadImage::left, "The pad at the left; by default 0.")
    .Arg("pad_b", &PadImage::bottom, "The pad at the bottom; by default 0.")
    .Arg("pad_r", &PadImage::right, "The pad at the right; by default 0.")
    .With(DeclareOrder<PadImage>)
    .Arg("legacy_pad", &PadImage::legacy_pad, "It must be 0.")
    .Arg("global_pooling", &PadImage::global_pooling, "It must be 0.")
    .With([](const Declaration<PadImage>& op) {
      for (const char* name : PadImage::kWindowArguments) op.IgnoredArg(name);
      for (const char* name : {"kernel", "kernel_h", "kernel_w", "kernels"}) op.IgnoredArg(name);
    })
    .Input("X", types::kNumeric | types::kQuantized, "Images, of rank 4.")
    .Output("Y", "The padded images.");

}  // namespace
}  // namespace doppio
