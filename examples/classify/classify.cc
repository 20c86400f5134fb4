// Classifies a picture with an ImageNet model from Caffe2's zoo, such as SqueezeNet:
//
//   classify init_net.pb predict_net.pb cat.jpg

#include <doppio/doppio.h>
#include <stb_image.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace {

constexpr int64_t kSide = 224;

// How a model wants its colors: (value - mean) / deviation, for each channel in the given order.
struct Colors {
  int order[3];
  float mean[3], deviation[3];
};
constexpr Colors kCaffe = {{2, 1, 0}, {104, 117, 123}, {1, 1, 1}};
constexpr Colors kTorch = {{0, 1, 2}, {123.7F, 116.3F, 103.5F}, {58.4F, 57.1F, 57.4F}};
constexpr Colors kTorchBgr = {{2, 1, 0}, {103.5F, 116.3F, 123.7F}, {57.4F, 57.1F, 58.4F}};

// The picture's central square as one NCHW image. Each pixel is the mean of those that it covers.
doppio::Tensor ReadPicture(const char* path, const Colors& colors) {
  int width = 0, height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> rgb(stbi_load(path, &width, &height, nullptr, 3),
                                                      stbi_image_free);
  DOPPIO_CHECK(rgb != nullptr, "cannot read ", path, ": ", stbi_failure_reason());
  const int64_t square = std::min(width, height);
  const auto covered = [&](int64_t i, int64_t size) {
    const int64_t margin = (size - square) / 2;
    return doppio::Range{margin + i * square / kSide,
                         margin + doppio::DivideUp((i + 1) * square, kSide)};
  };

  doppio::Tensor image(doppio::DType::kFloat, {1, 3, kSide, kSide});
  int64_t i = 0;
  for (float& value : image.mutable_values<float>()) {
    const int64_t c = i / (kSide * kSide);
    const doppio::Range rows = covered(i / kSide % kSide, height),
                        columns = covered(i % kSide, width);
    float sum = 0;
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int64_t x = columns.begin; x < columns.end; ++x) {
        sum += rgb.get()[(y * width + x) * 3 + colors.order[c]];
      }
    }
    const float mean = sum / static_cast<float>(rows.size() * columns.size());
    value = (mean - colors.mean[c]) / colors.deviation[c];
    ++i;
  }
  return image;
}

// An 8-bit model may leave its output quantized.
std::vector<float> Scores(const doppio::Tensor& output) {
  const doppio::Quantization& quantization = output.quantization();
  if (!quantization) return {output.values<float>().begin(), output.values<float>().end()};
  std::vector<float> scores;
  for (const uint8_t code : output.values<uint8_t>()) {
    scores.push_back(static_cast<float>(code - quantization.zero_point()) * quantization.scale());
  }
  return scores;
}

void PrintBest(const std::vector<float>& scores) {
  std::vector<size_t> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  classes.resize(std::min<size_t>(classes.size(), 5));
  for (const size_t i : classes) std::printf("class %zu: %.3f\n", i, scores[i]);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc == 5 ? argv[4] : "";
  if (argc != 4 && mode != "--rgb" && mode != "--bgr") {
    std::fputs(
        "usage: classify INIT_NET PREDICT_NET PICTURE [--rgb | --bgr]\n"
        "Colors are BGR less their means, as Caffe has them. With --rgb or --bgr they are\n"
        "standardized, in that order. The zoo's int8 MobileNet needs --bgr.\n",
        stderr);
    return 1;
  }
  const Colors& colors = mode.empty() ? kCaffe : mode == "--rgb" ? kTorch : kTorchBgr;
  try {
    const auto predictor = doppio::Predictor::Load(argv[1], argv[2]);
    DOPPIO_CHECK(predictor.inputs().size() == 1 && !predictor.outputs().empty(),
                 "expected a model with one input, and an output");
    const doppio::TensorMap outputs =
        predictor.Run({{predictor.inputs()[0], ReadPicture(argv[3], colors)}});
    PrintBest(Scores(outputs.at(predictor.outputs()[0])));
  } catch (const doppio::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
