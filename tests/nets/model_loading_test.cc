#include <gtest/gtest.h>

#include "doppio/doppio.h"
#include "doppio/tensor_file.h"
#include "doppio/testing/op_tester.h"
#include "tests/nets/net_text.h"
#include "tests/scratch_folder.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

const std::string kLayer = Op("FC", "x w b", "y");
const std::string kRandomW = Op("XavierFill", "", "w", Arg("shape", "ints: [1, 2]"));
const std::string kZeroB = Op("ConstantFill", "", "b", Arg("shape", "ints: 1"));

std::string Placeholder(const std::string& name) {
  return Op("GivenTensorFill", "", name, Arg("shape", "ints: [1, 1]") + Arg("values", "floats: 0"));
}

class ModelLoadingTest : public ScratchFolder {
 protected:
  Predictor Load(const std::string& net, const std::string& init, const std::vector<BlobMap>& files,
                 const PredictorOptions& options = {}) {
    ModelPaths paths{Write("net.pbtxt", net), init.empty() ? "" : Write("init.pbtxt", init)};
    for (const BlobMap& blobs : files) {
      WriteBlobs(paths.weights.emplace_back(Path(Text(paths.weights.size(), ".minidb"))), blobs);
    }
    return Predictor::Load(paths, options);
  }
  static float Score(const Predictor& predictor) {
    return predictor.Run({{"x", MakeTensor<float>({1, 2}, {1, 10})}}).at("y").values<float>()[0];
  }

  const Tensor w_ = MakeTensor<float>({1, 2}, {2, 3}), b_ = MakeTensor<float>({1}, {100});
};

TEST_F(ModelLoadingTest, FilesTogetherWinOverTheInitNet) {
  EXPECT_EQ(Score(Load(kLayer, kRandomW + kZeroB, {{{"w", w_}}, {{"b", b_}}})), 132);
  EXPECT_EQ(Score(Load(kLayer, kRandomW + kZeroB, {{{"w", w_}}})), 32);
  const std::string rescaled = kRandomW + Op("Scale", "w", "w", Arg("scale", "f: 0.5")) + kZeroB;
  EXPECT_EQ(Score(Load(kLayer, rescaled, {{{"w", w_}}})), 32);
  EXPECT_EQ(Score(Load(kZeroB + kLayer, "", {{{"w", w_}, {"b", b_}}})), 132);
  ExpectThrows([&] { Load(kLayer, "", {{{"w", w_}}, {{"w", w_}}}); }, "have \"w\" twice");
  ExpectThrows([&] { Load(kRandomW + kLayer, "", {{{"w", w_}}}); }, "overwrites it in every run");
}

TEST_F(ModelLoadingTest, TheInitNetDerivesWeightsFromTheFiles) {
  const std::string init = Op("XavierFill", "", "raw", Arg("shape", "ints: [2, 2]")) +
                           Op("Split", "raw", "w b", Arg("axis", "i: 0"));
  const Tensor raw = MakeTensor<float>({2, 2}, {2, 3, 4, 5});
  EXPECT_EQ(Score(Load(kLayer, init, {{{"raw", raw}, {"b", b_}}})), 132);
  ExpectThrows([&] { Load(kLayer, init, {{{"rav", raw}, {"b", b_}}}); },
               "lack \"raw\", so the net would derive \"w\" from the init net's random fill; their "
               "nearest unused name is \"rav\"");
}

TEST_F(ModelLoadingTest, AWeightThatTheFilesLackIsNotLeftRandom) {
  for (const std::string name : {"W", "gpu_0/w", "weight"}) {
    const BlobMap blobs = {{name, w_}, {"b", b_}, {"optimizer_iteration", b_}};
    ExpectThrows([&] { Load(kLayer, kRandomW + kZeroB, {blobs}); }, "name is " + Quoted(name));
    EXPECT_THROW(MakeModel(ParseNet(kRandomW), ParseNet(kLayer), blobs), InvalidModel);
    EXPECT_NE(Score(Load(kLayer, kRandomW + kZeroB, {blobs}, {.partial_weights = true})), 132);
  }
  ExpectThrows([&] { Load(kLayer, kRandomW + kZeroB, {{{"w", w_}, {"gpu_0/B", b_}}}); },
               "lack \"b\", so the net would use the init net's ConstantFill");
  // What the outputs do not need may stay random.
  const std::string net = Op("Add", "x b", "h") + Op("FC", "h w b", "y");
  EXPECT_EQ(Load(net, kRandomW, {{{"b", b_}}}, {.outputs = {"h"}}).inputs(), Names{"x"});
}

TEST_F(ModelLoadingTest, AWeightHasTheShapeOfItsFill) {
  ExpectThrows([&] { Load(kLayer, kRandomW + kZeroB, {{{"w", MakeTensor<float>({1, 1}, {1})}}}); },
               "\"w\" is float[1, 1], but the init net's XavierFill gives it the shape [1, 2]");
}

TEST_F(ModelLoadingTest, EveryPlaceholderOfTheMobileExporterIsAnInput) {
  const std::string net =
      "external_input: ['user', 'boost', 'offset']" + Op("Sum", "user boost offset", "y");
  const std::string init = Placeholder("offset") + Placeholder("user") + Placeholder("boost");
  EXPECT_EQ(Load(net, init, {}).inputs(), Names({"user", "boost"}));

  // Converting the init net keeps them, but not their order.
  const Tensor zero = MakeTensor<float>({1, 1}, {0});
  const BlobMap converted = {{"user", zero}, {"boost", zero}, {"offset", zero}};
  EXPECT_EQ(Load(net, "", {converted}).inputs(), Names({"user", "boost", "offset"}));
  EXPECT_EQ(Load(net, "", {converted}, {.expected_inputs = {{"user"}, {"boost"}}}).inputs(),
            Names({"user", "boost"}));
}

TEST_F(ModelLoadingTest, TheImageSizeOfADetectionNetIsAnInput) {
  const std::string init =
      Op("GivenTensorFill", "", "size",
         Arg("shape", "ints: [1, 3]") + Arg("values", "floats: [320, 427, 1]"));
  const std::string net =
      Op("BBoxTransform", "rois deltas size", "boxes", Arg("weights", "floats: [1, 1, 1, 1]"));
  const Predictor predictor = Load(net, init, {});
  ASSERT_EQ(predictor.inputs(), Names({"rois", "deltas", "size"}));
  EXPECT_EQ(ToString(predictor.signature().inputs[2]), "float[?, 3]");
}

TEST_F(ModelLoadingTest, EachFailureHasItsKind) {
  EXPECT_THROW(Predictor::Load({.net = Path("absent")}), IoError);
  EXPECT_THROW(Load("op {", "", {}), InvalidModel);
  EXPECT_THROW(ParseNet("op {"), InvalidModel);
  EXPECT_THROW(ReadBlobs(Write("bad.safetensors", "no tensors at all")), InvalidModel);
  EXPECT_THROW(Load(Op("Relu", "x z", "y"), "", {}), InvalidModel);
  EXPECT_THROW(Net(ParseNet(Op("Relu", "x z", "y"))), InvalidModel);
  EXPECT_THROW(Load(kLayer, kRandomW + kZeroB + Op("FC", "w w w", "c"), {}), InvalidModel);
  EXPECT_THROW(Load(Op("Unheard", "x", "y"), "", {}), Unsupported);
  EXPECT_THROW(Load(Op("Dropout", "x", "y", Arg("is_test", "i: 0")), "", {}), Unsupported);
  EXPECT_THROW(Load(kLayer, Op("ConstantFill", "", "w", Arg("shape", "ints: 1000000000000")), {}),
               OutOfResources);
  EXPECT_THROW(Tensor::From<float>({1, 2}, {3}), InvalidInput);
}

TEST_F(ModelLoadingTest, AClientIsToldTheCauseWithoutPaths) {
  const std::string branch = "n { " + kLayer + " }";
  const Tensor wide = MakeTensor<float>({1, 3, 1, 1}, {1, 2, 3});
  const BlobMap weights = {{"w", w_},
                           {"b", b_},
                           {"k", MakeTensor<float>({1, 2, 1, 1}, {1, 2})},
                           {"yes", MakeTensor<bool>({}, {true})}};
  const std::string conv = Op("Conv", "x k", "c", Arg("kernel", "i: 1")) + Op("Relu", "c", "y");
  for (const std::string& net : {kLayer, conv, Op("If", "yes", "y", Arg("then_net", branch))}) {
    const Predictor predictor = Load(net, "", {weights});
    for (const TensorMap& request : {TensorMap{{"x", wide}}, TensorMap{}}) {
      try {
        predictor.Run(request);
        ADD_FAILURE() << net;
      } catch (const InvalidInput& error) {
        const std::string client = error.client_message();
        EXPECT_NE(std::string(error.what()).find("net.pbtxt"), std::string::npos) << error.what();
        EXPECT_EQ(client.find("net.pbtxt"), std::string::npos) << client;
        EXPECT_NE(client.find("\"x\""), std::string::npos) << client;
      }
    }
  }
}

TEST_F(ModelLoadingTest, StringsGoInAndComeOut) {
  const Predictor predictor = Load(Op("Gather", "words ids", "picked"), "", {});
  TensorMap outputs;
  {
    const Names words = {"one", std::string(100, 'x')};
    outputs = predictor.Run({{"words", Tensor::Borrow<std::string>(words, {2})},
                             {"ids", MakeTensor<int32_t>({2}, {1, 0})}});
  }
  const std::span<const std::string> picked = outputs.at("picked").values<std::string>();
  EXPECT_EQ(Names(picked.begin(), picked.end()), Names({std::string(100, 'x'), "one"}));
}

}  // namespace
}  // namespace doppio
