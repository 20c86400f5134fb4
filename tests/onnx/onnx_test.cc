// The exporter's rules, checked by running their results in ONNX Runtime beside Doppio's operators.

#include "doppio/onnx.h"

#include "doppio/detail/inspect.h"
#include "tests/offload_nets.h"
#include "tests/onnx_models.h"

namespace doppio {
namespace {

constexpr Tolerance kClose{2e-5, 2e-5}, kOneStep{1};

// The whole net must become one partition, and its export must be imported again.
void ExpectSame(std::vector<OpSpec> ops, const TensorMap& inputs, BlobMap weights = {},
                Tolerance tolerance = kClose) {
  SCOPED_TRACE(ops.back().type);
  const Model model = ModelOf(std::move(ops), std::move(weights));
  // For the engine DNNLOWP, a step on Doppio first makes sure that the input is quantized.
  const OpSpec& first = model.net.ops[0];
  const bool is_guarded = first.engine == "DNNLOWP" && first.type != "Int8Quantize";
  for (const auto& op : CheckNet(model, {.backend = {"onnxruntime"}}).operators) {
    EXPECT_TRUE(is_guarded || op.why_it_stays.empty()) << op.why_it_stays;
  }
  ExpectSameWhenOffloaded(model, inputs, {"onnxruntime"}, is_guarded ? 2 : 1, tolerance);

  SCOPED_TRACE("exported and imported again");
  OnnxOptions options;
  for (const auto& [name, tensor] : inputs) options.input_types[name] = tensor.type();
  const TensorMap want = Predictor(model).Run(inputs);
  for (const auto& [name, got] : Predictor(Imported(ExportOnnx(model, options))).Run(inputs)) {
    ExpectNear(got, want.at(name), got.quantization() ? kOneStep : tolerance);
  }
}

// An operator on `x` and then on constants.
void ExpectOp(const char* type, const std::vector<Argument>& args, const Tensor& x,
              const std::vector<Tensor>& constants = {}, const char* engine = "") {
  OpSpec op{type, {"x"}, {"y"}, args, "", engine};
  BlobMap weights;
  for (const Tensor& constant : constants) {
    weights[op.inputs.emplace_back(Text('w', weights.size()))] = constant;
  }
  ExpectSame({op}, {{"x", x}}, weights,
             x.quantization() && !op.type.ends_with("Dequantize") ? kOneStep : kClose);
}

Argument Nhwc() { return Str("order", "NHWC"); }

std::vector<Argument> Requantized(std::vector<Argument> args, float scale) {
  args.push_back(Real("Y_scale", scale));
  args.push_back(Int("Y_zero_point", 120));
  return args;
}

TEST(OnnxRulesTest, ElementFunctions) {
  for (const char* type :
       {"Abs",         "Ceil",      "Cos",      "Elu",  "Erf",   "Exp",     "Floor",
        "HardSigmoid", "LeakyRelu", "Negative", "Relu", "Selu",  "Sigmoid", "Sign",
        "Sin",         "Softplus",  "Softsign", "Sqr",  "Swish", "Tanh",    "ThresholdedRelu",
        "Clip"}) {
    ExpectOp(type, {}, Floats({3, 5}, -3, 3));
  }
  for (const char* type : {"Log", "Reciprocal", "Sqrt"}) ExpectOp(type, {}, Floats({7}, 0.5, 3));
  ExpectOp("Clip", {Real("min", -0.5), Int("max", 0)}, Floats({9}));
  ExpectOp("Clip", {Real("max", 7)}, Codes({40}, 0.5, 128));
  for (const char* type : {"Clamp", "HardTanh", "ReluN"}) {
    ExpectOp(type, {}, MakeTensor<float>({5}, {-kInf, -0.5, 3, 7, kInf}));
  }
  ExpectOp("Clamp", {Real("min", -1.5), Int("max", 300)}, MakeTensor<int8_t>({3}, {-128, 0, 127}));
  ExpectOp("HardTanh", {Int("max_val", 4)}, MakeTensor<int16_t>({3}, {-9, 2, 9}));
  ExpectOp("Clip", {Int("min", 2)}, MakeTensor<int64_t>({2}, {1, INT64_MAX}));
  ExpectOp("Scale", {Real("scale", 3)}, Floats({9}));
  ExpectOp("Pow", {Real("exponent", 1.5)}, Floats({9}, 0, 2));
}

TEST(OnnxRulesTest, BroadcastingOldAndNew) {
  const Tensor x = Floats({2, 3, 4, 5});
  for (const char* type : {"Add", "Sub", "Mul", "Div", "LT", "LE", "GT", "GE", "EQ"}) {
    ExpectOp(type, {Int("broadcast", 1), Int("axis", 1)}, x, {Floats({3, 4}, 0.5, 1)});
  }
  ExpectOp("Add", {Int("broadcast", 1), Str("axis_str", "C")}, x, {Floats({3})});
  ExpectOp("Add", {Int("broadcast", 1)}, x, {Floats({4, 5})});
  ExpectOp("Add", {Int("broadcast", 1)}, Floats({4}), {Floats({1, 1, 1})});
  ExpectOp("Add", {}, Floats({4, 1}), {Floats({2, 1, 5})});
  for (const char* type : {"Sum", "Max", "Min", "Mean"}) {
    ExpectOp(type, {}, Floats({6}), {Floats({6}, 0, 1), Floats({6}, -2, 1)});
  }
}

TEST(OnnxRulesTest, IntegerDivisionNeverTraps) {
  const std::vector<OpSpec> divide = {{"Div", {"a", "b"}, {"y"}}};
  const Tensor a = MakeTensor<int32_t>({4}, {INT32_MIN, -7, 7, 5});
  ExpectSame(divide, {{"a", a}, {"b", MakeTensor<int32_t>({4}, {-1, 2, -2, -1})}});
  ExpectOp("Div", {}, MakeTensor<int64_t>({2}, {INT64_MIN, 9}), {MakeTensor<int64_t>({}, {-1})});
  const Predictor offloaded(ModelOf(divide), {.backend = {"onnxruntime"}});
  ExpectThrows([&] { offloaded.Run({{"a", a}, {"b", MakeTensor<int32_t>({4}, {1, 0, 1, 1})}}); },
               "cannot be divided by 0");
}

TEST(OnnxRulesTest, CornersInWhichOnnxRuntimeDiffers) {
  for (const char* type : {"LT", "LE", "GT", "GE", "EQ"}) {
    ExpectOp(type, {}, MakeTensor<bool>({4}, {false, false, true, true}),
             {MakeTensor<bool>({4}, {false, true, false, true})});
  }
  for (const float scale : {1.1F, 0.6F, 2.5F}) {
    ExpectOp("ResizeNearest", {Real("width_scale", scale), Real("height_scale", 2)},
             Floats({1, 2, 3, 5}));
  }
  ExpectOp("Int8Quantize", Requantized({}, 0.5F), MakeTensor<float>({4}, {kNan, 1, kInf, -kInf}));
  ExpectSame({{"Transpose", {"x"}, {"t"}, {Ints("axes", {0, 1})}}, {"FC", {"t", "w", "b"}, {"y"}}},
             {{"x", Floats({3, 3})}}, {{"w", Floats({4, 3})}, {"b", Floats({4})}});
}

TEST(OnnxExportTest, ATiledConstantStaysSmall) {
  const Model model = ModelOf({{"Tile", {"row"}, {"grid"}, {Int("tiles", 1000), Int("axis", 0)}},
                               {"Add", {"x", "grid"}, {"y"}}},
                              {{"row", Floats({1, 1000})}});
  EXPECT_LT(ExportOnnx(model).size(), 10'000U);
  ExpectOp("Tile", {Int("tiles", 3), Int("axis", -1)}, Floats({2, 5}));
  ExpectOp("NumpyTile", {}, Floats({2, 5}), {MakeTensor<int32_t>({2}, {2, 3})});
}

TEST(OnnxRulesTest, Reductions) {
  for (const char* type :
       {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2"}) {
    ExpectOp(type, {Ints("axes", {-1, 0}), Int("keepdims", 0)}, Floats({2, 3, 4}));
    ExpectOp(type, {}, Floats({2, 3}));
  }
}

TEST(OnnxRulesTest, Convolutions) {
  const Tensor x = Floats({2, 4, 7, 6}), b = Floats({6});
  ExpectOp("Conv", {Int("group", 2), Ints("pads", {0, 1, 2, 0}), Int("dilation", 2)}, x,
           {Floats({6, 2, 3, 2}), b});
  ExpectOp("Conv", {Str("activation", "Relu")}, x, {Floats({6, 4, 3, 3})}, "NNPACK");
  ExpectOp("ConvRelu", {Int("legacy_pad", 2), Int("stride", 2)}, x, {Floats({6, 4, 3, 3})});
  ExpectOp("Conv", {Nhwc(), Int("pad", 1)}, x, {Floats({6, 3, 3, 6}), b});
  ExpectOp("Conv", {Int("kernel", 3)}, Floats({1, 2, 9}), {Floats({6, 2, 3}), b});
  ExpectOp("ConvTranspose", {Int("stride", 2), Int("adj", 1), Int("pad", 1)}, x,
           {Floats({4, 6, 3, 3}), b});
  ExpectOp("ConvTranspose", {Nhwc(), Int("stride", 2)}, x, {Floats({6, 2, 2, 6}), b});
}

TEST(OnnxRulesTest, CaffePaddingHoldsForEverySize) {
  for (const int64_t pad : {0, 1, 2}) {
    for (const int64_t stride : {2, 3}) {
      const std::vector<Argument> args = {Int("kernel", 3), Int("stride", stride), Int("pad", pad),
                                          Int("legacy_pad", 3)};
      const Model model =
          ModelOf({{"MaxPool", {"x"}, {"a"}, args}, {"AveragePool", {"x"}, {"b"}, args}});
      const Predictor plain(model), offloaded(model, {.backend = {"onnxruntime"}});
      EXPECT_EQ(offloaded.net().step_count(), 1U);
      for (int64_t side = 3; side < 9; ++side) {
        const TensorMap inputs = {{"x", Floats({1, 2, side, side + 1})}};
        ExpectAllNear(offloaded.Run(inputs), plain.Run(inputs), kClose);
      }
    }
  }
}

TEST(OnnxRulesTest, ImageOperatorsInBothOrders) {
  const Tensor x = Floats({2, 4, 5, 4}), v = Floats({4}), positive = Floats({4}, 0.5, 2);
  for (const Argument& order : {Str("order", "NCHW"), Nhwc()}) {
    ExpectOp("AveragePool", {order, Int("kernel", 3), Int("pad", 1), Int("count_include_pad", 1)},
             x);
    ExpectOp("AveragePool", {order, Int("global_pooling", 1)}, x);
    ExpectOp("MaxPool", {order, Int("global_pooling", 1)}, x);
    ExpectOp("MaxPool", {order, Int("kernel", 2), Int("stride", 2), Int("legacy_pad", 2)}, x);
    ExpectOp("LRN", {order, Int("size", 3), Real("alpha", 0.5), Real("beta", 0.75)}, x);
    ExpectOp("SpatialBN", {order, Int("is_test", 1)}, x, {positive, v, v, positive});
    ExpectOp("InstanceNorm", {order}, x, {positive, v});
    ExpectOp("AffineChannel", {order}, x, {positive, v});
    ExpectOp("PRelu", {order}, x, {v});
    ExpectOp("ResizeNearest", {order, Real("height_scale", 2), Real("width_scale", 1.5)}, x);
    ExpectOp("ChannelShuffle", {order, Int("group", 2)}, x);
  }
}

TEST(OnnxRulesTest, ProductsAndSoftmaxFlattenAsCaffe2Does) {
  const Tensor x = Floats({2, 3, 4});
  ExpectOp("FC", {}, x, {Floats({5, 12}), Floats({5})});
  ExpectOp("FC", {Int("axis", 2), Int("axis_w", 2)}, x, {Floats({1, 5, 4}), Floats({5})});
  ExpectOp("FCTransposed", {Int("axis", 0)}, x, {Floats({24, 5}), Floats({5})});
  ExpectOp("MatMul", {Int("trans_a", 1), Int("axis_a", 2)}, x, {Floats({6, 5})});
  ExpectOp("BatchMatMul", {Int("trans_b", 1)}, x, {Floats({2, 5, 4})});
  ExpectOp("BatchMatMul", {}, Floats({4}), {Floats({4})});
  ExpectOp("BatchMatMul", {Int("trans_a", 1), Int("broadcast", 1)}, x, {Floats({3})});
  for (const int64_t axis : {0, 1, -1}) ExpectOp("Softmax", {Int("axis", axis)}, x);
}

TEST(OnnxRulesTest, Shapes) {
  const Tensor x = Floats({2, 1, 6}), indices = MakeTensor<int32_t>({2, 1}, {0, 0});
  ExpectOp("Flatten", {Int("axis", 3)}, x);
  ExpectOp("FlattenToVec", {}, x);
  ExpectOp("ExpandDims", {Ints("dims", {4, 0})}, x);
  ExpectOp("Squeeze", {Ints("dims", {1})}, x);
  ExpectOp("Transpose", {}, x);
  ExpectOp("Slice", {Ints("starts", {0, 0, -5}), Ints("ends", {-1, 1, -2})}, x);
  ExpectOp("Gather", {}, x, {indices});
  ExpectOp("BatchGather", {}, x, {indices});
  ExpectOp("NHWC2NCHW", {}, x);
  ExpectSame({{"Reshape", {"x"}, {"y", "old"}, {Ints("shape", {0, -1, 2})}}}, {{"x", x}});
  ExpectSame({{"Dropout", {"x"}, {"y", "mask"}, {Int("is_test", 1)}}}, {{"x", x}});
  ExpectSame({{"Split", {"x"}, {"a", "b"}, {Int("axis", 2), Ints("split", {2, 4})}}}, {{"x", x}});
  ExpectSame({{"Split", {"x"}, {"a", "b"}, {Int("axis", 0), Int("add_axis", 1)}}}, {{"x", x}});
  ExpectSame({{"Concat", {"x", "x"}, {"y", "sizes"}, {Int("axis", 1), Int("add_axis", 1)}}},
             {{"x", x}});
}

TEST(OnnxRulesTest, ChannelsLastValuesMixWithOthers) {
  ExpectSame({{"NCHW2NHWC", {"x"}, {"a"}},
              {"Relu", {"a"}, {"b"}},
              {"Concat", {"a", "b"}, {"c", "channels"}, {Nhwc()}},
              {"Concat", {"a", "b"}, {"d"}, {Int("axis", 1)}},
              {"Add", {"b", "z"}, {"e"}}},
             {{"x", Floats({2, 3, 4, 5})}, {"z", Floats({5, 3})}});
}

TEST(OnnxRulesTest, QuantizedProducts) {
  const Tensor x = Codes({2, 5, 5, 4}, 0.02F, 110), w = Codes({3, 3, 3, 4}, 0.01F, 130);
  const Tensor b =
      RandomTensor({DType::kInt32, {3}, Quantization::PerTensor(0.0002F, 0)}, -9000, 9000, 1);
  const std::vector<Argument> conv = Requantized({Nhwc(), Int("pad", 1), Int("stride", 2)}, 0.1F);
  ExpectOp("Int8Conv", conv, x, {w, b});
  ExpectOp("Int8ConvRelu", conv, x, {w, b}, "DNNLOWP");
  ExpectOp("Int8ConvRelu", conv, x, {w, Floats({3})});
  ExpectOp("Int8ConvTranspose", conv, x, {Codes({4, 3, 3, 3}, 0.01F, 130), b});
  ExpectOp("Int8FC", Requantized({}, 0.2F), x, {Codes({3, 100}, 0.01F, 130), b});
  for (const int32_t last : {0, 9}) {
    const Quantization channels = Quantization::PerChannel({0.01F, 0.02F, 0.005F}, {0, 0, last}, 0);
    ExpectOp("Int8Conv", conv, x,
             {RandomTensor({DType::kInt8, w.shape(), channels}, -128, 127, 2), b});
    ExpectOp("Int8FCRelu", Requantized({Int("axis", 3)}, 0.05F), x,
             {RandomTensor({DType::kInt8, {3, 4}, channels}, -128, 127, 3)});
  }
}

TEST(OnnxRulesTest, BackendRoundsAsTheDefaultEngineDoes) {
  const TensorMap inputs = {{"x", Codes({8, 12, 12, 2}, 0.25, 110)}};
  const BlobMap weights = {
      {"w", RandomTensor({DType::kUint8, {8, 1, 1, 2}, Quantization::PerTensor(0.5, 3)}, 0, 7, 1)}};
  for (const char* type : {"Int8Conv", "Int8ConvRelu"}) {
    for (const float scale : {1.0F, 0.77F}) {  // The first makes many ties.
      ExpectSame({{type, {"x", "w"}, {"y"}, Requantized({Nhwc()}, scale)}}, inputs, weights, {});
    }
  }
}

TEST(OnnxRulesTest, OtherQuantizedOperators) {
  const Tensor x = Codes({2, 5, 5, 4}, 0.02F, 110), other = Codes({2, 5, 5, 4}, 0.03F, 90);
  const std::vector<Argument> pool = {Nhwc(), Int("kernel", 3), Int("pad", 1), Int("stride", 2)};
  for (const char* type : {"Int8MaxPool", "Int8MaxPoolRelu"}) ExpectOp(type, pool, x);
  ExpectOp("Int8AveragePool", Requantized(pool, 0.01F), x);
  ExpectOp("Int8AveragePool", Requantized(pool, 0.01F), x, {}, "DNNLOWP");
  for (const char* type : {"Int8Sum", "Int8SumRelu", "Int8Add", "Int8AddRelu", "Int8Concat"}) {
    ExpectOp(type, Requantized({Nhwc()}, 0.04F), x, {other});
  }
  for (const char* type : {"Int8Relu", "Int8Sigmoid", "Int8Softmax", "Int8Flatten", "Int8Transpose",
                           "Int8Dequantize"}) {
    ExpectOp(type, {}, x);
  }
  ExpectOp("Int8LeakyRelu", Requantized({Real("alpha", 0.3F)}, 0.02F), x);
  ExpectOp("Dequantize", {},
           RandomTensor({DType::kUint16, {2, 3}, Quantization::PerChannel({1, 2}, {9, 700}, 0)}, 0,
                        999, 1));
  ExpectOp("Int8Quantize", Requantized({}, 0.5), MakeTensor<float>({4}, {0.25, 0.75, kNan, -kInf}),
           {}, "DNNLOWP");
  ExpectOp("QuantizePerTensor", {Real("scale", 0.25), Str("dtype", "int8")}, Floats({50}, -40, 40));
}

// An Onnxifi operator that embeds the model.
OpSpec Embedding(const std::string& onnx, const std::vector<Argument>& more = {}) {
  OpSpec op{"Onnxifi",
            {"x"},
            {"y"},
            {Str("onnx_model", onnx), Int("use_onnx", 1), Names("input_names", {"x"}),
             Names("output_names", {"y"})}};
  for (const Argument& arg : more) op.SetArg(arg);
  return op;
}

TEST(ExportTest, BatchIsDynamicWithOrWithoutInputTypes) {
  const Model model =
      ModelOf({{"Conv", {"x", "w"}, {"y"}}, {"Relu", {"y"}, {"y"}}, {"Softmax", {"y"}, {"y"}}},
              {{"w", Floats({2, 3, 2, 2})}});
  const Predictor untyped(ModelOf({Embedding(ExportOnnx(model))}));
  const Predictor typed(
      ModelOf({Embedding(ExportOnnx(model, {{{"x", {DType::kFloat, {1, 3, 4, 4}}}}}))}));
  for (const int64_t batch : {1, 3}) {
    const TensorMap inputs = {{"x", Floats({batch, 3, 4, 4})}};
    ExpectAllNear(untyped.Run(inputs), Predictor(model).Run(inputs), kClose);
    ExpectAllNear(typed.Run(inputs), Predictor(model).Run(inputs), kClose);
  }
  ExpectThrows([&] { typed.Run({{"x", Floats({1, 3, 5, 4})}}); }, "\"onnxruntime\" failed on");
}

TEST(ExportTest, QuantizedNetsUseQuantizeLinear) {
  const Model model = ModelOf({{"Int8Quantize", {"x"}, {"q"}, Requantized({}, 0.01F)},
                               {"Int8FCRelu", {"q", "w"}, {"r"}, Requantized({}, 0.05F)},
                               {"Int8Dequantize", {"r"}, {"y"}}},
                              {{"w", Codes({5, 9}, 0.01F, 130)}});
  const std::string onnx = ExportOnnx(model);
  EXPECT_NE(onnx.find("DequantizeLinear"), std::string::npos);
  EXPECT_EQ(onnx.find("Cast"), std::string::npos);
  const TensorMap inputs = {{"x", Floats({3, 9})}};
  ExpectAllNear(Predictor(ModelOf({Embedding(onnx)})).Run(inputs), Predictor(model).Run(inputs),
                {0.051});
}

TEST(ExportTest, EmbeddedInt8ModelServesAUint8Net) {
  const TensorType in_int8{DType::kInt8, {1}, Quantization::PerTensor(0.5, -28)};
  const Model model = ModelOf({{"Clip", {"x"}, {"y"}, {Int("min", 0)}}});
  const Argument stated = ParseNet(
                              "arg { name: 'output_qshape_info' qtensors { name: 'y' precision: 8 "
                              "scale: 0.5 bias: -28 is_signed: true } }")
                              .args[0];
  const Predictor embedded(ModelOf({Embedding(ExportOnnx(model, {{{"x", in_int8}}}), {stated})}));
  const TensorMap inputs = {{"x", Codes({99}, 0.5, 100)}};
  ExpectAllNear(embedded.Run(inputs), Predictor(model).Run(inputs));
}

TEST(ExportTest, ListsEveryOperatorWithoutAForm) {
  const Model model = ModelOf({{"Cbrt", {"x"}, {"a"}},
                               {"Unheard", {"a"}, {"b"}},
                               {"MaxPool", {"b"}, {"y"}, {Int("kernel", 2), Int("pad", 2)}}});
  for (const char* part : {"3 operators have no ONNX form", "Cbrt (operator 0)",
                           "Unheard (operator 1)", "pads that are smaller than the kernel"}) {
    ExpectThrows([&] { ExportOnnx(model); }, part);
  }
  ExpectThrows([] { ExportOnnx(ModelOf({{"Int8Relu", {"x"}, {"y"}}})); },
               "No type is given for \"x\"");
}

TEST(ExportTest, AMalformedEmbeddedModelIsAnError) {
  ExpectThrows([] { Predictor(ModelOf({Embedding("no model")})).Run({{"x", Floats({1})}}); },
               "\"onnxruntime\" failed on the partition that makes \"y\"");
}

}  // namespace
}  // namespace doppio
