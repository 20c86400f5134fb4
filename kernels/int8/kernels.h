#pragma once

#include <array>
#include <cstdint>
#include <span>

// The kernels for 8-bit operators other than products. All targets give the same bytes.

namespace doppio::kernels {

// The last step of every kernel: a float v becomes clamp(rint(v) + zero_point, lowest, 255).
struct CodeRange {
  uint8_t zero_point = 0;
  uint8_t lowest = 0;
};

using CodeTable = std::array<uint8_t, 256>;

// y[i] = table[x[i]]. `y` may be `x`.
void LookUpCodes(const uint8_t* x, const CodeTable& table, std::span<uint8_t> y);

// y[i] = max(x[i], lowest). `y` may be `x`.
void RaiseCodes(const uint8_t* x, uint8_t lowest, std::span<uint8_t> y);

uint8_t LargestCode(std::span<const uint8_t> x);

// y[i] = the code of x[i] * scale.
void ScaleToCodes(const float* x, float scale, CodeRange range, std::span<uint8_t> y);

// y[i] = the code of x[i] * factors[k] + offsets[k], where k is i if the terms `vary`, and else 0.
// `y` may be `x`.
void RescaleCodes(const uint8_t* x, const float* factors, const float* offsets, bool vary,
                  CodeRange range, std::span<uint8_t> y);

struct Addend {
  const uint8_t* codes;
  float scale;
};

// y[i] = the code of `constant` plus each addend's codes[first + i] * scale. `y` may be an addend.
void AddCodes(std::span<const Addend> addends, int64_t first, float constant, CodeRange range,
              std::span<uint8_t> y);

// The sum as Caffe2's default engine has it: y[i] is the code of (a[i] * a_factor + b[i] * b_factor
// + constant) / 2^shift, with ties away from 0. Nothing may overflow 32 bits.
struct FixedPointSum {
  int32_t a_factor, b_factor, constant;
  int shift;
};
void AddCodesInFixedPoint(const uint8_t* a, const uint8_t* b, FixedPointSum sum, CodeRange range,
                          std::span<uint8_t> y);

// A run of output pixels whose windows have one form. Pixel i reads the `channels` codes at
// x + i * step + tap, for each of `taps`.
struct PoolRun {
  const uint8_t* x;
  const uint8_t* x_end;  // Memory up to here may be read.
  std::span<const int64_t> taps;
  int64_t step, pixels, channels;
  CodeRange range;
  uint8_t* y;
};

void MaxPoolCodes(const PoolRun& run);
// Gives the code of (the window's sum + offset) * scale + shift.
void AveragePoolCodes(const PoolRun& run, int32_t offset, float scale, float shift);

}  // namespace doppio::kernels
