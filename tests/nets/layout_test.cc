#include <gtest/gtest.h>

#include <algorithm>

#include "doppio/net_file.h"
#include "doppio/operator.h"
#include "doppio/predictor.h"
#include "doppio/rewrite.h"
#include "doppio/testing/op_tester.h"
#include "doppio/thread_pool.h"
#include "doppio/traits.h"
#include "operators/conv/conv_chain.h"

namespace doppio {
namespace {

constexpr int64_t kChannels = 6;

// Operators that no pass can know by name, declared as a plug-in would.
struct PluginMap {
  float scale = 1, shift = 0, high = kInf;

  void Infer(InferContext& ctx) const { ctx.SetOutput(0, ctx.InputType(0)); }
  void Run(OpContext& ctx) const {
    std::ranges::transform(ctx.Input<float>(0), ctx.Output<float>(0).begin(),
                           [this](float x) { return std::min(x * scale + shift, high); });
  }
};

void DeclarePluginMap(const Declaration<PluginMap>& op) {
  op.Doc("For tests.").Input("X", types::kFloat, "Any.").Output("Y", "Of X's shape.");
}

DOPPIO_OPERATOR_AS(PluginOpaque, PluginMap{2, 1, 1}).With(DeclarePluginMap);
DOPPIO_OPERATOR_AS(PluginPointwise, PluginMap{2, 1, 1}).With(DeclarePluginMap).Traits(kPointwise);
DOPPIO_OPERATOR_AS(PluginClamp, PluginMap{.high = 0.25F})
    .With(DeclarePluginMap)
    .States([](const PluginMap& op) { return traits::Clamp{.high = op.high}; });
DOPPIO_OPERATOR_AS(PluginAffine, PluginMap{-2, 1})
    .With(DeclarePluginMap)
    .Traits(kPointwise)
    .States([](const PluginMap& op) { return traits::Affine{{op.scale}, {op.shift}}; });

// Turns PluginMarker into PluginAffine, in time for the layout pass.
DOPPIO_OPERATOR_AS(PluginMarker, PluginMap{-2, 1}).With(DeclarePluginMap);
void ReplacePluginMarkers(Graph& graph) {
  for (Node* node : graph.Nodes()) {
    if (node->type() != "PluginMarker") continue;
    graph.TakeOver(graph.Insert(node, *node, {.type = "PluginAffine"}, node->inputs, node->outputs),
                   node);
  }
}
DOPPIO_REWRITE(Phase::kAbsorb, ReplacePluginMarkers);

std::string Int(const char* name, int64_t value) {
  return Text(" arg { name: '", name, "' i: ", value, " }");
}

// An NCHW net over maps of one shape, built from blocks that each take a map and give another.
class MapNet {
 public:
  MapNet() { inputs_["x"] = RandomTensor({DType::kFloat, {2, kChannels, 4, 6}}, -1, 1); }

  std::string Op(const char* type, const std::vector<std::string>& inputs,
                 const std::string& rest = "") {
    const std::string output = NewName();
    text_ += Text("op { type: '", type, "' output: '", output, "'");
    for (const std::string& input : inputs) text_ += Text(" input: '", input, "'");
    text_ += rest + " }\n";
    return output;
  }
  std::string Weight(const Shape& shape, double low = 0.5, double high = 1) {
    const std::string name = NewName();
    weights_[name] = RandomTensor({DType::kFloat, shape}, low, high, names_);
    return name;
  }
  std::string Request(const Shape& shape) {
    const std::string name = NewName();
    inputs_[name] = RandomTensor({DType::kFloat, shape}, 0.5, 1, names_);
    return name;
  }
  std::string Conv(const std::string& x, int64_t channels = kChannels) {
    return Op("Conv", {x, Weight({kChannels, channels, 3, 3}, -0.2, 0.2)},
              Int("kernel", 3) + Int("pad", 1));
  }
  std::string Table() { return Weight({kChannels}); }
  std::string Norm(const std::string& x) {
    return Op("SpatialBN", {x, Table(), Table(), Table(), Table()}, Int("is_test", 1));
  }
  std::string NewName() { return Text("v", ++names_); }
  void Fetch(const std::string& name) { text_ += Text("external_output: '", name, "'\n"); }

  size_t ExpectSameResults() const {
    SCOPED_TRACE(text_);
    return ExpectRewriteKeepsResults(text_, weights_, inputs_, {1e-3, 1e-3});
  }
  void ExpectError(std::string_view text) const {
    const Model model{ParseNet(text_), BlobMap(weights_.begin(), weights_.end())};
    ExpectThrows([&] { Predictor(model).Run(inputs_); }, text);
  }
  int64_t Transpositions() const {
    NetSpec spec = ParseNet(text_);
    Graph::Options options{.fetch = DefaultOutputs(spec)};
    for (const auto& [name, tensor] : weights_) options.constants[name] = tensor;
    Graph graph(std::move(spec), std::move(options));
    ThreadPool pool(1);
    Rewrite(graph, pool);
    int64_t count = 0;  // With those that a convolution has taken over.
    for (const Node* node : graph.Nodes()) {
      count += node->type() == "NCHW2NHWC" || node->type() == "NHWC2NCHW" ? 1 : 0;
      const ConvChain* chain = node->As<ConvChain>();
      if (chain != nullptr)
        count += (chain->reads_nchw ? 1 : 0) + (chain->followers.back().op.writes_nchw ? 1 : 0);
      const Convolution* conv = node->As<doppio::Conv>();
      if (conv == nullptr) conv = node->As<ConvTranspose>();
      if (conv != nullptr) count += (conv->reads_nchw ? 1 : 0) + (conv->writes_nchw ? 1 : 0);
    }
    return count;
  }

 private:
  std::string text_;
  TensorMap weights_, inputs_;
  uint64_t names_ = 0;
};

// Takes a map, and an earlier one for the blocks that join two.
using Block = std::string (*)(MapNet& net, const std::string& x, const std::string& other);
using Name = const std::string&;

const Block kStayingBlocks[] = {
    [](MapNet& n, Name x, Name) { return n.Conv(x); },
    [](MapNet& n, Name x, Name) { return n.Norm(x); },
    [](MapNet& n, Name x, Name) { return n.Op("Relu", {x}); },
    [](MapNet& n, Name x, Name) { return n.Op("Tanh", {x}); },
    [](MapNet& n, Name x, Name) { return n.Op("ReluN", {x}, Int("n", 1)); },
    [](MapNet& n, Name x, Name) { return n.Op("HardTanh", {x}); },
    [](MapNet& n, Name x, Name) { return n.Op("Scale", {x}, Int("scale", -1)); },
    [](MapNet& n, Name x, Name) { return n.Op("PluginPointwise", {x}); },
    [](MapNet& n, Name x, Name) { return n.Op("PluginClamp", {x}); },
    [](MapNet& n, Name x, Name) { return n.Op("PluginAffine", {x}); },
    [](MapNet& n, Name x, Name) { return n.Op("PluginMarker", {x}); },
    [](MapNet& n, Name x, Name) {
      const std::string padded =
          n.Op("Pad", {x}, " arg { name: 'pads' ints: [0, 0, 2, 0, 0, 0, 0, 2] }");
      return n.Op("Conv", {padded, n.Weight({kChannels, kChannels, 3, 3}, -0.2, 0.2)});
    },
    [](MapNet& n, Name x, Name) {
      return n.Op("Pad", {x}, " arg { name: 'pads' ints: [1, -1] } arg { name: 'axes' ints: 1 }");
    },
    [](MapNet& n, Name x, Name) { return n.Op("PRelu", {x, n.Table()}); },
    [](MapNet& n, Name x, Name) { return n.Op("Dropout", {x}, Int("is_test", 1)); },
    [](MapNet& n, Name x, Name) { return n.Op("ChannelShuffle", {x}, Int("group", 2)); },
    [](MapNet& n, Name x, Name) { return n.Op("AffineChannel", {x, n.Table(), n.Table()}); },
    [](MapNet& n, Name x, Name) {
      return n.Op("GroupNorm", {x, n.Table(), n.Table()}, Int("group", 2));
    },
    [](MapNet& n, Name x, Name) {
      const std::string scale = n.NewName();
      const std::string y =
          n.Op("LRN", {x},
               Int("size", 3) + Int("alpha", 1) + Int("beta", 1) + " output: '" + scale + "'");
      return n.Op("Div", {y, scale});
    },
    [](MapNet& n, Name x, Name) {
      const std::string small = n.Op("MaxPool", {x}, Int("kernel", 2) + Int("stride", 2));
      return n.Op("UpsampleBilinear", {small}, Int("height_scale", 2) + Int("width_scale", 2));
    },
    [](MapNet& n, Name x, Name) {
      const std::string large = n.Op("UpsampleNearest", {x});
      return n.Op("AveragePool", {large}, Int("kernel", 3) + Int("stride", 2) + Int("pad", 1));
    },
    [](MapNet& n, Name x, Name) {
      const std::string padded = n.Op(
          "PadImage", {x}, Int("pad_l", 2) + Int("pad_b", 1) + " arg { name: 'mode' s: 'edge' }");
      return n.Op(
          "Slice", {padded},
          " arg { name: 'starts' ints: [0, 0, 1, 0] } arg { name: 'ends' ints: [-1, -1, -1, 6] }");
    },
    [](MapNet& n, Name x, Name) {
      const std::string small = n.Op("MaxPool", {x}, Int("kernel", 2) + Int("stride", 2));
      return n.Op("ConvTranspose", {small, n.Weight({kChannels, kChannels, 2, 2}, -0.3, 0.3)},
                  Int("kernel", 2) + Int("stride", 2));
    },
    [](MapNet& n, Name x, Name) {
      return n.Op("Mul", {x, n.Table()}, Int("broadcast", 1) + Int("axis", 1));
    },
    // Along the width, which is as long as the channels.
    [](MapNet& n, Name x, Name) { return n.Op("Add", {x, n.Table()}, Int("broadcast", 1)); },
    [](MapNet& n, Name x, Name) { return n.Op("Sub", {n.Weight({kChannels, 4, 1}), x}); },
    [](MapNet& n, Name x, Name) { return n.Op("Add", {x, n.Weight({kChannels, 1, 1})}); },
    [](MapNet& n, Name x, Name other) { return n.Op("Sum", {other, x}); },
    [](MapNet& n, Name x, Name other) { return n.Op("Add", {n.Conv(x), other}); },
    [](MapNet& n, Name x, Name other) {
      const std::string gate = n.Op("AveragePool", {other}, Int("global_pooling", 1));
      return n.Op("Mul", {x, n.Op("Sigmoid", {gate})});
    },
    [](MapNet& n, Name x, Name other) {
      return n.Conv(n.Op("Concat", {other, x}, " arg { name: 'order' s: 'NCHW' }"), 2 * kChannels);
    },
    [](MapNet& n, Name x, Name) {
      const std::string second = n.NewName();
      const std::string first = n.Op("Split", {x}, Int("axis", -2) + " output: '" + second + "'");
      return n.Op("Concat", {second, first}, Int("axis", 2));
    },
};

const Block kLeavingBlocks[] = {
    [](MapNet& n, Name x, Name) { return n.Op("PluginOpaque", {x}); },
    [](MapNet& n, Name x, Name) {
      const std::string last = n.Op("Transpose", {x}, " arg { name: 'axes' ints: [0, 2, 3, 1] }");
      return n.Op("Transpose", {last}, " arg { name: 'axes' ints: [0, 3, 1, 2] }");
    },
    [](MapNet& n, Name x, Name) { return n.Op("Softmax", {x}, Int("axis", 3)); },
    [](MapNet& n, Name x, Name) { return n.Op("Mul", {x, n.Request({kChannels})}); },
    [](MapNet& n, Name x, Name) { return n.Op("Sum", {n.Request({2, kChannels, 4, 6}), x}); },
    [](MapNet& n, Name x, Name) { return n.Op("NHWC2NCHW", {n.Op("NCHW2NHWC", {x})}); },
    [](MapNet& n, Name x, Name) {
      return n.Op("PRelu", {x, n.Table()}, " arg { name: 'order' s: 'NHWC' }");
    },
    [](MapNet& n, Name x, Name other) {
      return n.Op("Relu", {x}, " control_input: '" + other + "'");
    },
    [](MapNet& n, Name x, Name) { return n.Fetch(x), n.Op("Abs", {x}); },
};

TEST(LayoutTest, TransposesAtTheEdgesOnly) {
  for (const Block block : kStayingBlocks) {
    MapNet net;
    const std::string first = net.Conv("x");
    net.Fetch(net.Conv(block(net, net.Op("Abs", {first}), first)));
    net.ExpectSameResults();
    EXPECT_EQ(net.Transpositions(), 2);
  }
}

TEST(LayoutTest, AnOperatorFromAPluginStaysInNhwcIfItIsPointwise) {
  for (const auto& [type, transpositions] :
       {std::pair("PluginPointwise", 2), {"PluginOpaque", 4}}) {
    MapNet net;
    net.Fetch(net.Conv(net.Op(type, {net.Conv("x")})));
    net.ExpectSameResults();
    EXPECT_EQ(net.Transpositions(), transpositions);
  }
}

TEST(LayoutTest, OperatorsFromAPluginAreFoldedAndAbsorbed) {
  MapNet net;
  net.Fetch(net.Op("Relu", {net.Op("PluginClamp", {net.Op("PluginAffine", {net.Conv("x")})})}));
  EXPECT_EQ(net.ExpectSameResults(), 1);
}

TEST(LayoutTest, KeepsTheResultsOfRandomNets) {
  std::vector<Block> blocks(std::begin(kStayingBlocks), std::end(kStayingBlocks));
  blocks.insert(blocks.end(), std::begin(kLeavingBlocks), std::end(kLeavingBlocks));
  for (uint64_t seed = 1; seed <= 150; ++seed) {
    const Tensor draws = RandomTensor({DType::kInt32, {16}}, 0, 1e6, seed);
    MapNet net;
    std::vector<std::string> maps{"x", net.Conv("x")};
    for (size_t i = 0; i < 16; i += 2) {
      const Block block = blocks[draws.values<int32_t>()[i] % blocks.size()];
      maps.push_back(block(net, maps.back(), maps[draws.values<int32_t>()[i + 1] % maps.size()]));
    }
    net.Fetch(maps.back());
    net.ExpectSameResults();
  }
}

TEST(LayoutTest, JoinsANormalizationWithWhatFollows) {
  MapNet net;
  const std::string on_channels = Int("broadcast", 1) + Int("axis", 1);
  std::string y = net.Norm(net.Op("MaxPool", {net.Conv("x")}, Int("kernel", 2)));
  y = net.Op("Add", {net.Op("Mul", {y, net.Table()}, on_channels), net.Weight({kChannels}, -2, 0)},
             on_channels);
  net.Fetch(net.Op("Relu", {y}));
  EXPECT_EQ(net.ExpectSameResults(), 3);  // Conv with MaxPool, the chain and a transposition.
}

TEST(LayoutTest, TransposesAGateInsteadOfTheMap) {
  MapNet net;
  const std::string gate = net.Op("Reshape", {net.Request({2, kChannels})},
                                  " output: 'old' arg { name: 'shape' ints: [2, -1, 1, 1] }");
  net.Fetch(net.Conv(net.Op("Mul", {net.Conv("x"), gate})));
  net.ExpectSameResults();
  EXPECT_EQ(net.Transpositions(), 3);
}

TEST(LayoutTest, ErrorsGiveTheNetsOwnNamesAndShapes) {
  MapNet narrow;
  narrow.Fetch(narrow.Conv("x", 5));
  narrow.ExpectError("X of shape [2, 6, 4, 6] has 6 channels");
  narrow.ExpectError(R"(inputs: "x" float[2, 6, 4, 6])");

  MapNet joined;
  joined.Fetch(joined.Op("Concat", {joined.Conv("x"), joined.Request({2, 3, 4, 5})}));
  joined.ExpectError("is float[2, 6, 4, 6] and \"v3\" is float[2, 3, 4, 5]");

  MapNet scaled;
  scaled.Fetch(scaled.Op("Mul", {scaled.Conv("x"), scaled.Weight({5, 1, 1})}));
  scaled.ExpectError("float[5, 1, 1]");

  MapNet uneven;
  uneven.Fetch(uneven.Op("Sum", {uneven.Conv("x"), uneven.Request({2, 3, 4, 5})}));
  uneven.ExpectError("the shape [2, 3, 4, 5] to the convolution's result of shape [2, 6, 4, 6]");
}

TEST(LayoutTest, AlignsRegionsInEitherOrder) {
  MapNet net;
  const std::string regions =
      net.Op("RoIAlign", {net.Conv("x"), net.Request({3, 4})},
             Int("pooled_h", 2) + Int("pooled_w", 3) + Int("spatial_scale", 3));
  net.Fetch(net.Conv(regions));
  net.ExpectSameResults();
  EXPECT_EQ(net.Transpositions(), 2);
}

}  // namespace
}  // namespace doppio
