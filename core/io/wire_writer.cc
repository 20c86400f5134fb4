#include "core/io/wire_writer.h"

#include <algorithm>
#include <array>

#include "core/io/file.h"

namespace doppio::io {

void WireWriter::Varint(uint64_t value) {
  if (value < 0x80) return copied_.push_back(static_cast<char>(value));
  std::array<char, kMaxVarintBytes> digits;
  copied_.append(digits.data(), PutVarint(value, digits.data()) - digits.data());
}

void WireWriter::Integer(int number, int64_t value) {
  Varint(WireTag(number, WireType::kVarint));
  Varint(static_cast<uint64_t>(value));
}

void WireWriter::Float(int number, float value) {
  Varint(WireTag(number, WireType::kFixed32));
  AppendNumber(copied_, value);
}

void WireWriter::Double(int number, double value) {
  Varint(WireTag(number, WireType::kFixed64));
  AppendNumber(copied_, value);
}

void WireWriter::Bytes(int number, std::string_view value) {
  Varint(WireTag(number, WireType::kBytes));
  Varint(value.size());
  Raw(value);
}

template <class T>
void WireWriter::Integers(int number, std::span<const T> values) {
  constexpr size_t kBatch = 512;
  Nested(number, [&] {
    std::array<char, kBatch * kMaxVarintBytes> digits;
    for (size_t at = 0; at < values.size(); at += kBatch) {
      const char* const end =
          PutVarints(values.subspan(at, std::min(kBatch, values.size() - at)), digits.data());
      copied_.append(digits.data(), end - digits.data());
    }
  });
}
template void WireWriter::Integers(int, std::span<const uint8_t>);
template void WireWriter::Integers(int, std::span<const int32_t>);
template void WireWriter::Integers(int, std::span<const int64_t>);

void WireWriter::Raw(std::string_view bytes) {
  constexpr size_t kWorthBorrowing = 1024;
  if (bytes.size() < kWorthBorrowing) {
    copied_ += bytes;
  } else {
    borrowed_.push_back({copied_.size(), bytes});
    borrowed_bytes_ += bytes.size();
  }
}

void WireWriter::SetLengthBefore(size_t start, size_t length) {
  std::array<char, kMaxVarintBytes> digits;
  const size_t more = PutVarint(length, digits.data()) - digits.data() - 1;
  copied_[start - 1] = digits[0];
  if (more == 0) return;
  copied_.insert(start, &digits[1], more);
  for (auto part = borrowed_.rbegin(); part != borrowed_.rend() && part->at >= start; ++part) {
    part->at += more;
  }
}

void WireWriter::ForPieces(const std::function<void(std::string_view)>& use) const {
  const std::string_view copied = copied_;
  size_t done = 0;
  for (const auto& [at, bytes] : borrowed_) {
    use(copied.substr(done, at - done));
    use(bytes);
    done = at;
  }
  use(copied.substr(done));
}

std::string WireWriter::ToString() const {
  std::string whole;
  whole.reserve(size());
  ForPieces([&](std::string_view piece) { whole += piece; });
  return whole;
}

void WireWriter::MoveTo(platform::AtomicFile& file) {
  ForPieces([&](std::string_view piece) { file.Write(piece); });
  copied_.clear();
  borrowed_.clear();
  borrowed_bytes_ = 0;
}

}  // namespace doppio::io
