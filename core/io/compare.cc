#include "doppio/detail/compare.h"

#include <algorithm>
#include <cmath>

#include "core/cpu/float_mode.h"
#include "core/io/element.h"
#include "core/tensor/vocabulary.h"

namespace doppio {
namespace {

constexpr size_t kShownMismatches = 3;

struct Mismatches {
  int64_t count = 0;
  double largest = 0;
  std::vector<size_t> first;

  void Add(size_t index, double distance) {
    if (first.size() < kShownMismatches) first.push_back(index);
    ++count;
    if (!std::isnan(largest) && !(distance <= largest)) largest = distance;
  }
};

template <class T>
void FindMismatches(std::span<const T> got, std::span<const T> expected,
                    const CompareOptions& tolerance, Mismatches& found) {
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == expected[i]) continue;
    if constexpr (std::is_same_v<T, std::string>) {
      found.Add(i, 0);
    } else if constexpr (std::is_integral_v<T>) {
      const uint64_t distance = static_cast<uint64_t>(std::max(got[i], expected[i])) -
                                static_cast<uint64_t>(std::min(got[i], expected[i]));
      if (distance > static_cast<uint64_t>(tolerance.max_quant_step)) {
        found.Add(i, static_cast<double>(distance));
      }
    } else {
      const double a = io::Widen(got[i]), b = io::Widen(expected[i]), distance = std::abs(a - b);
      const bool close =
          std::isfinite(distance) && distance <= tolerance.atol + tolerance.rtol * std::abs(b);
      if (!close && !(std::isnan(a) && std::isnan(b))) found.Add(i, distance);
    }
  }
}

// Empty if they match.
std::string CompareTensors(const Tensor& got, const Tensor& expected, CompareOptions tolerance) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape() ||
      got.quantization() != expected.quantization()) {
    const std::string is = ToString(got.type()), should = ToString(expected.type());
    return is == should ? "the channels' scales or zero points differ"
                        : Text("is ", is, ", expected ", should);
  }
  if (!expected.quantization()) tolerance.max_quant_step = 0;
  Mismatches found;
  const auto find = [&]<class T>(const T&) {
    FindMismatches(got.values<T>(), expected.values<T>(), tolerance, found);
  };
  if (got.dtype() == DType::kString) {
    find(std::string());
  } else {
    DispatchNumeric(got.dtype(), find);
  }
  if (found.count == 0) return "";
  std::string message = Text(found.count, " of ", got.size(), " values differ");
  if (found.largest != 0) message += Text(", by up to ", found.largest);
  for (const size_t i : found.first) {
    message += Text("; ", io::IndexOf(i, got.shape()), " is ", io::ElementText(got, i),
                    ", expected ", io::ElementText(expected, i));
  }
  return message;
}

std::string CompareBlobs(const Blob& got, const Blob& expected, const CompareOptions& tolerance) {
  if (got.is_tensor() && expected.is_tensor()) {
    return CompareTensors(got.tensor(), expected.tensor(), tolerance);
  }
  if (got.Holds<std::string>() && expected.Holds<std::string>()) {
    return got.Get<std::string>() == expected.Get<std::string>() ? "" : "the strings differ";
  }
  if (got.Holds<Vocabulary>() && expected.Holds<Vocabulary>()) {
    const Vocabulary &a = got.Get<Vocabulary>(), &b = expected.Get<Vocabulary>();
    if (a.frozen() != b.frozen()) return "only one of the indexes is frozen";
    if (a.max_elements() != b.max_elements()) return "the indexes' max_elements differ";
    return CompareTensors(a.Keys(), b.Keys(), {});
  }
  return Text("is ", got.Describe(), ", expected ", expected.Describe());
}

}  // namespace

std::vector<Difference> Compare(const BlobMap& got, const BlobMap& expected,
                                const CompareOptions& tolerance) {
  const cpu::FloatMode mode;
  DOPPIO_CHECK(tolerance.atol >= 0 && tolerance.rtol >= 0 && tolerance.max_quant_step >= 0,
               "tolerances must not be negative");
  std::vector<Difference> differences;
  for (const auto& [name, blob] : expected) {
    const auto found = got.find(name);
    std::string message =
        found == got.end() ? "is missing" : CompareBlobs(found->second, blob, tolerance);
    if (!message.empty()) differences.push_back({name, std::move(message)});
  }
  for (const auto& [name, blob] : got) {
    if (!expected.contains(name)) differences.push_back({name, "is not expected"});
  }
  std::ranges::sort(differences, {}, &Difference::blob);
  return differences;
}

}  // namespace doppio
