#pragma once

#include <cstdint>

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#elif defined(_M_ARM64)
#include <intrin.h>
#endif

// A thread's floating-point control register. Hosts change it (-ffast-math at link time, PyTorch's
// set_flush_denormal), and new threads inherit it, so Doppio sets it wherever it computes.

namespace doppio::cpu {

// Both modes round to nearest and trap on nothing.
enum class Subnormals : uint8_t {
  kKeep,   // As IEEE 754 says. Some processors then take a hundred times as long over each one.
  kFlush,  // Subnormal operands and results count as zero: FTZ and DAZ on x86, FZ on Arm.
};

#if defined(__x86_64__) || defined(_M_X64)

inline uint64_t ReadFloatRegister() { return _mm_getcsr(); }
inline void WriteFloatRegister(uint64_t value) { _mm_setcsr(static_cast<unsigned>(value)); }
inline constexpr uint64_t kFloatStatusBits = 0x3f;
// With the flag for an inexact result set, since raising it anew stalls Intel's processors.
inline constexpr uint64_t kKeepBits = 0x1fa0, kFlushBits = kKeepBits | 0x8040;

#else

#if defined(__aarch64__) && defined(__GNUC__)
inline uint64_t ReadFloatRegister() {
  uint64_t value = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(value));
  return value;
}
inline void WriteFloatRegister(uint64_t value) {
  __asm__ volatile("msr fpcr, %0" : : "r"(value) : "memory");
}
#elif defined(_M_ARM64)
inline uint64_t ReadFloatRegister() { return static_cast<uint64_t>(_ReadStatusReg(ARM64_FPCR)); }
inline void WriteFloatRegister(uint64_t value) {
  _WriteStatusReg(ARM64_FPCR, static_cast<int64_t>(value));
}
#else  // Other architectures keep subnormals in both modes.
inline uint64_t ReadFloatRegister() { return 0; }
inline void WriteFloatRegister(uint64_t) {}
#endif
inline constexpr uint64_t kFloatStatusBits = 0, kKeepBits = 0, kFlushBits = 1 << 24;

#endif

// Puts this thread in the mode kKeep while it lives, and then back in the mode that it found. Every
// public function that computes with floats, or parses or prints them, begins with one.
class FloatMode {
 public:
  FloatMode() : found_(ReadFloatRegister()), current_(found_) {
    if (((found_ ^ kKeepBits) & ~kFloatStatusBits) != 0) Write(kKeepBits);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (((found_ ^ current_) & ~kFloatStatusBits) != 0) WriteFloatRegister(found_);
  }

  Subnormals subnormals() const { return subnormals_; }
  // A change takes 10 to 20 ns, so a mode lasts until another is asked for.
  void Use(Subnormals subnormals) {
    if (subnormals == subnormals_) return;
    subnormals_ = subnormals;
    Write(subnormals == Subnormals::kFlush ? kFlushBits : kKeepBits);
  }

 private:
  void Write(uint64_t bits) {
    current_ = bits | (found_ & kFloatStatusBits);
    WriteFloatRegister(current_);
  }

  uint64_t found_, current_;
  Subnormals subnormals_ = Subnormals::kKeep;
};

}  // namespace doppio::cpu
