#include <algorithm>
#include <thread>

#include "doppio/backend.h"
#include "doppio/detail/inspect.h"
#include "tests/offload_nets.h"

namespace doppio {
namespace {

// A backend for Int8Relu alone, which it computes in int8. It records what it sees.
struct Record {
  int compilations = 0;
  const void* input = nullptr;
  const void* output = nullptr;
  TensorType input_type;
  TensorMap weights;
} record;

class ReluSession : public BackendSession {
  void Run(const OpContext& /*ctx*/, std::span<const Tensor* const> inputs,
           std::span<Tensor> outputs) override {
    const Tensor& x = *inputs[0];
    DOPPIO_CHECK(x.size() != 13, "an unlucky size");
    record.input = x.bytes().data();
    record.input_type = x.type();
    y_.Reset(x.type());
    const auto zero = static_cast<int8_t>(x.quantization().zero_point());
    std::ranges::transform(x.values<int8_t>(), y_.mutable_values<int8_t>().begin(),
                           [zero](int8_t code) { return std::max(code, zero); });
    record.output = y_.bytes().data();
    outputs[0] = y_;
  }
  Tensor y_;
};

class CompiledRelu : public CompiledSubgraph {
  std::unique_ptr<BackendSession> NewSession(int /*threads*/) const override {
    return std::make_unique<ReluSession>();
  }
};

class ReluBackend : public Backend {
  std::string WhyNot(const Node& node) const override {
    return node.type() == "Int8Relu" ? "" : "it is no Int8Relu";
  }
  std::unique_ptr<CompiledSubgraph> Compile(Subgraph subgraph) const override {
    ++record.compilations;
    record.weights = subgraph.weights;
    return std::make_unique<CompiledRelu>();
  }
  bool ComputesInInt8() const override { return true; }
};

[[maybe_unused]] const bool kRegistered = RegisterBackend("int8", std::make_unique<ReluBackend>());

OpSpec Onnxifi(std::vector<std::string> inputs, std::vector<OpSpec> ops,
               const std::vector<Argument>& more = {}) {
  OpSpec op{"Onnxifi",
            inputs,
            {"y"},
            {Argument::Net("net", {.ops = std::move(ops)}), Names("input_names", inputs),
             Names("output_names", {"y"})}};
  for (const Argument& arg : more) op.SetArg(arg);
  return op;
}

// Each operator's partition, or -1.
std::vector<int> Partitions(const Model& model, const OffloadOptions& options) {
  std::vector<int> partitions;
  for (const auto& op : CheckNet(model, {.backend = options}).operators) {
    partitions.push_back(op.partition);
  }
  return partitions;
}

Model Diamond() {
  return ModelOf({{"Relu", {"x"}, {"a"}},
                  {"Tanh", {"a"}, {"b"}, {}, "middle"},
                  {"Abs", {"a"}, {"c"}},
                  {"Add", {"b", "c"}, {"y"}}});
}

TEST(PartitionerTest, CutsWhereJoiningWouldMakeACycle) {
  EXPECT_EQ(Partitions(Diamond(), {"doppio"}), (std::vector{0, 0, 0, 0}));
  for (const char* kept : {"Tanh", "middle", "b"}) {
    EXPECT_EQ(Partitions(Diamond(), {"doppio", {kept}}), (std::vector{0, -1, 0, 1}));
  }
  EXPECT_EQ(Partitions(Diamond(), {"doppio", {"Abs"}}), (std::vector{0, 0, -1, 1}));
}

TEST(PartitionerTest, JoinsOperatorsThatTheListSeparates) {
  const Model model =
      ModelOf({{"Relu", {"x"}, {"a"}}, {"Tanh", {"x"}, {"b"}}, {"Add", {"a", "b"}, {"y"}}});
  EXPECT_EQ(Partitions(model, {"doppio", {"Tanh"}}), (std::vector{0, -1, 0}));
  ExpectSameWhenOffloaded(model, {{"x", Floats({5})}}, {"doppio", {"Tanh"}}, 2);
}

TEST(PartitionerTest, LeavesSmallSubgraphsAndSaysWhy) {
  const OffloadOptions options{"doppio", {"Tanh"}, 2};
  EXPECT_EQ(Partitions(Diamond(), options), (std::vector{0, -1, 0, -1}));
  const NetReport report = CheckNet(Diamond(), {.backend = options});
  EXPECT_EQ(report.operators[1].why_it_stays, "it is kept back");
  EXPECT_EQ(report.operators[3].why_it_stays,
            "its subgraph would have only 1 of the 2 operators asked for");
  EXPECT_EQ(CheckNet(Diamond(), {.backend = {"int8"}}).operators[0].why_it_stays,
            "it is no Int8Relu");
  const std::string dot = DrawNet(Diamond(), false, {.backend = options});
  EXPECT_NE(dot.find("partition 0 on doppio"), std::string::npos) << dot;
  EXPECT_NE(dot.find("stays: it is kept back"), std::string::npos) << dot;
}

TEST(PartitionerTest, MovesNothingAcrossASideEffect) {
  Model model = ModelOf({{"Relu", {"x"}, {"a"}}, {"Assert", {"ok"}, {}}, {"Abs", {"x"}, {"b"}}});
  EXPECT_EQ(Partitions(model, {"doppio"}), (std::vector{0, -1, 1}));
}

TEST(PartitionerTest, RefusesUnknownNames) {
  ExpectThrows([] { Predictor(Diamond(), {.backend = {"dopio"}}); }, "did you mean \"doppio\"");
  ExpectThrows([] { Predictor(Diamond(), {.backend = {"doppio", {"Tanhh"}}}); },
               "keep_back lists \"Tanhh\"");
}

TEST(PartitionerTest, RandomNetsThatReuseNamesKeepTheirResults) {
  const std::vector<std::string> names = {"a", "b", "c", "a_1"};
  const char* const types[] = {"Abs", "Negative", "Alias", "Copy", "Add", "Sub", "Max"};
  TensorMap inputs;
  for (const std::string& name : names) inputs[name] = Floats({3}, -1, name[0] - 'a' + 1);
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Tensor draws = RandomTensor({DType::kInt32, {60}}, 0, 1000, seed);
    const int32_t* draw = draws.values<int32_t>().data();
    Model model{{.external_inputs = names, .external_outputs = names}, {}};
    for (int i = 0; i < 12; ++i) {
      const int type = *draw++ % 7;
      OpSpec& op = model.net.ops.emplace_back(OpSpec{types[type], {names[*draw++ % 4]}});
      if (type >= 4) op.inputs.push_back(names[*draw++ % 4]);
      op.outputs = {type == 6 ? op.inputs[0] : names[*draw++ % 4]};
    }
    SCOPED_TRACE(seed);
    const OffloadOptions options{
        "doppio", {types[seed % 7], types[seed / 7 % 7]}, 1 + static_cast<int>(seed % 2)};
    const Predictor plain(model);
    TensorMap needed;
    for (const std::string& name : plain.inputs()) needed[name] = inputs[name];
    ExpectAllNear(Predictor(model, {.backend = options}).Run(needed), plain.Run(needed));
  }
}

// Those of this build that run whole nets.
std::vector<std::string> Backends() {
  try {
    GetBackend("onnxruntime");
    return {"doppio", "onnxruntime"};
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("tools/fetch_dependencies onnx"), std::string::npos);
    return {"doppio"};
  }
}

class EachBackendTest : public testing::TestWithParam<std::string> {
 protected:
  // The pads take the code of 1.5 from the quantization that comes out of the partition.
  static void ExpectToFeedPad(const OpSpec& quantize, const BlobMap& weights, const Tensor& want) {
    const Model model =
        ModelOf({{"Negative", {"x"}, {"n"}},
                 quantize,
                 {"Int8Pad", {"q"}, {"y"}, {Ints("pads", {0, 1, 0, 0}), Real("value", 1.5)}}},
                weights);
    const OffloadOptions options{GetParam(), {"Int8Pad"}};
    EXPECT_EQ(Partitions(model, options), (std::vector{0, 0, -1}));
    const TensorMap inputs = {{"x", MakeTensor<float>({2, 2}, {-1, 2, -3, 4})}};
    ExpectNear(Predictor(model, {.backend = options}).Run(inputs).at("y"), want);
  }
};

TEST_P(EachBackendTest, PerTensorOutputFeedsInt8Pad) {
  ExpectToFeedPad(
      {"Int8Quantize", {"n"}, {"q"}, {Real("Y_scale", 0.5), Int("Y_zero_point", 100)}}, {},
      MakeTensor<uint8_t>({2, 3}, {103, 102, 96, 103, 106, 92}, Quantization::PerTensor(0.5, 100)));
}

TEST_P(EachBackendTest, PerChannelOutputFeedsInt8Pad) {
  ExpectToFeedPad(
      {"QuantizePerChannel", {"n", "s", "z"}, {"q"}, {Str("dtype", "int8")}},
      {{"s", MakeTensor<float>({2}, {0.5, 0.25})}, {"z", MakeTensor<int32_t>({2}, {10, -20})}},
      MakeTensor<int8_t>({2, 3}, {13, 12, 6, -14, -8, -36},
                         Quantization::PerChannel({0.5, 0.25}, {10, -20}, 0)));
}

TEST_P(EachBackendTest, FollowsItsInputsSizesRanksAndQuantizations) {
  const Model model = ModelOf({{"Dequantize", {"x"}, {"d"}}, {"Relu", {"d"}, {"y"}}});
  const Predictor plain(model), offloaded(model, {.backend = {GetParam()}});
  const Tensor per_channel = RandomTensor(
      {DType::kUint8, {3, 2}, Quantization::PerChannel({0.5, 2}, {7, 200}, 1)}, 0, 255, 1);
  for (const Tensor& x : {Codes({2, 3}, 0.5, 128), Codes({5, 3}, 0.5, 128), Codes({0, 3}, 0.5, 128),
                          Codes({4}, 0.5, 128), Codes({4}, 2, 3), per_channel}) {
    ExpectAllNear(offloaded.Run({{"x", x}}), plain.Run({{"x", x}}));
  }
}

TEST_P(EachBackendTest, ResultsOutliveLaterRunsAndThePredictor) {
  TensorMap first;
  {
    const Predictor predictor(Diamond(), {.backend = {GetParam()}});
    first = predictor.Run({{"x", Floats({9})}});
    predictor.Run({{"x", Floats({9}, 2, 3)}});
  }
  ExpectAllNear(first, Predictor(Diamond()).Run({{"x", Floats({9})}}), {1e-5});
}

TEST_P(EachBackendTest, ServesSeveralThreads) {
  const Predictor plain(Diamond()), offloaded(Diamond(), {.backend = {GetParam(), {"Tanh"}}});
  std::vector<std::thread> threads;
  for (int64_t size = 1; size <= 3; ++size) {
    threads.emplace_back([&, size] {
      const TensorMap inputs = {{"x", Floats({size})}};
      for (int run = 0; run < 20; ++run) ExpectAllNear(offloaded.Run(inputs), plain.Run(inputs));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_P(EachBackendTest, FailureNamesThePartitionAndLeavesItUsable) {
  const Model model =
      ModelOf({{"Relu", {"x"}, {"a"}}, {"Tanh", {"a"}, {"b"}}, {"Add", {"b", "z"}, {"y"}}});
  const Predictor predictor(model, {.backend = {GetParam(), {"Tanh"}}});
  for (int round = 0; round < 2; ++round) {
    ExpectThrows([&] { predictor.Run({{"x", Floats({2})}, {"z", Floats({3})}}); },
                 Text("the backend \"", GetParam(), "\" failed on partition 1"));
    EXPECT_EQ(predictor.Run({{"x", Floats({2})}, {"z", Floats({2})}}).at("y").size(), 2);
  }
}

INSTANTIATE_TEST_SUITE_P(Built, EachBackendTest, testing::ValuesIn(Backends()));

TEST(BoundaryTest, Int8BackendServesAUint8Net) {
  record = {};
  const Model model =
      ModelOf({{"Int8Relu", {"x"}, {"r"}}, {"Int8Pad", {"r"}, {"y"}, {Ints("pads", {1, 1})}}});
  ExpectSameWhenOffloaded(model, {{"x", Codes({77}, 0.5, 100)}}, {"int8"}, 2);
  EXPECT_EQ(record.input_type, (TensorType{DType::kInt8, {77}, Quantization::PerTensor(0.5, -28)}));
  EXPECT_EQ(record.compilations, 1);
  ExpectThrows([&] { Predictor(model, {.backend = {"int8"}}).Run({{"x", Codes({13}, 1, 0)}}); },
               "failed on partition 0: an unlucky size");
}

TEST(BoundaryTest, TensorsCrossWithoutACopyAndWeightsAreShifted) {
  const OpSpec op = Onnxifi(
      {"x"}, {},
      {Str("backend", "int8"), Int("adjust_quantized_offset", 0), Names("initializers", {"w"})});
  const Tensor w =
      MakeTensor<uint8_t>({2}, {0, 255}, Quantization::PerChannel({1, 2}, {0, 200}, 0));
  const Predictor predictor(ModelOf({op}, {{"w", w}}));
  ExpectNear(record.weights.at("w"),
             MakeTensor<int8_t>({2}, {-128, 127}, Quantization::PerChannel({1, 2}, {-128, 72}, 0)));
  Workspace workspace = predictor.NewWorkspace();
  const Tensor x = MakeTensor<int8_t>({2}, {-5, 5}, Quantization::PerTensor(1, 0));
  workspace.Feed("x", x);
  predictor.Run(workspace);
  const void* const first_output = record.output;
  predictor.Run(workspace);
  EXPECT_EQ(record.input, x.bytes().data());
  EXPECT_EQ(record.output, workspace.Fetch("y").bytes().data());
  EXPECT_EQ(record.output, first_output);
}

TEST(OnnxifiTest, RunsAStoredCaffe2Net) {
  // A binary NetDef with y = Mul(in, w).
  const NetSpec net = ParseNet(R"(op {
    type: "Onnxifi" input: "x" output: "x"
    arg { name: "onnx_model" s: "\022\017\n\002in\n\001w\022\001y\"\003Mul" }
    arg { name: "input_names" strings: "in" }
    arg { name: "output_names" strings: "y" }
    arg { name: "initializers" strings: "w" }
    arg { name: "output_shape_info" tensors { name: "y" dims: 16 data_type: FLOAT } }
    arg { name: "max_batch_size" i: 16 }
    arg { name: "adjust_output_batch" i: 1 }
    arg { name: "model_id" s: "7" }
  })");
  const Tensor x = MakeTensor<float>({2}, {1, 2}), w = MakeTensor<float>({2}, {3, 4});
  for (const bool rewrite : {true, false}) {
    const Predictor predictor({net, {{"w", w}}}, {.rewrite = rewrite});
    ExpectNear(predictor.Run({{"x", x}}).at("x"), MakeTensor<float>({2}, {3, 8}));
  }
  Workspace workspace;
  workspace.Feed("x", x);
  const Net over_blobs(net);
  for (const float factor : {2.0F, 5.0F}) {
    workspace.Feed("w", MakeTensor<float>({1}, {factor}));
    over_blobs.Run(workspace);
  }
  ExpectNear(workspace.Fetch("x"), MakeTensor<float>({2}, {10, 20}));
}

TEST(OnnxifiTest, Int8OutputsBecomeUint8OfTheSameValues) {
  const OpSpec op = Onnxifi({"x"}, {{"Copy", {"x"}, {"y"}}});
  const Tensor x = MakeTensor<int8_t>({2}, {-128, 5}, Quantization::PerChannel({1, 2}, {0, -9}, 0));
  ExpectNear(Predictor(ModelOf({op})).Run({{"x", x}}).at("y"),
             MakeTensor<uint8_t>({2}, {0, 133}, Quantization::PerChannel({1, 2}, {128, 119}, 0)));
}

TEST(OnnxifiTest, StatedQuantizationGoesOnPlainIntegers) {
  const auto run = [](const std::string& fields) {
    const Argument stated =
        ParseNet(Text("arg { name: 'output_qshape_info' qtensors { name: 'y' precision: 8 ", fields,
                      " } }"))
            .args[0];
    return Predictor(ModelOf({Onnxifi({"x"}, {{"Copy", {"x"}, {"y"}}}, {stated})}))
        .Run({{"x", MakeTensor<int8_t>({2}, {-1, 1})}})
        .at("y");
  };
  const Tensor want = MakeTensor<uint8_t>({2}, {127, 129}, Quantization::PerTensor(0.5, 130));
  ExpectNear(run("scale: 0.5 bias: 2 is_signed: true"), want);
  ExpectNear(run("scale: 0.5 bias: 130 is_signed: false data_type: UINT8"), want);
  EXPECT_EQ(run("scale: 0 bias: 0 is_signed: true is_multiparam: true scales: [1, 2] biases: [3, "
                "4] axis: 0")
                .quantization(),
            Quantization::PerChannel({1, 2}, {131, 132}, 0));
  ExpectThrows([&] { run("scale: -1 bias: 0 is_signed: true"); }, "positive, finite scales");
}

TEST(OnnxifiTest, RefusesWhatItCannotRun) {
  const std::vector<OpSpec> relu = {{"Relu", {"x"}, {"y"}}};
  const auto refuses = [](const OpSpec& op, std::string_view text) {
    ExpectThrows([&] { Predictor(ModelOf({op})); }, text);
  };
  refuses(Onnxifi({"x"}, relu, {Names("input_names", {})}), "input_names must have 1 names");
  refuses(Onnxifi({"x", "x"}, relu), "input_names repeats a name");
  refuses(Onnxifi({"x"}, relu, {Int("adjust_quantized_offset", 5)}), "must be 0 or 128");
  refuses(Onnxifi({"x"}, relu, {Str("onnx_model", "x")}), "either onnx_model or net");
  refuses(Onnxifi({"x"}, {Onnxifi({"x"}, relu)}), "cannot have an Onnxifi operator");
  refuses(Onnxifi({"x"}, {{"Relux", {"x"}, {"y"}}}), "failed on the partition that makes \"y\"");
  refuses(Onnxifi({"x"}, {{"GaussianFill", {"x"}, {"y"}}}), "nor random operators");
}

}  // namespace
}  // namespace doppio
