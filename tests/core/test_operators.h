#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/doppio.h"
#include "doppio/testing/op_tester.h"

// Operators on int64 vectors that exercise each thing that a declaration can say, so that the
// core's tests need no family:
//
//   TestMix      Y[i] = a hash of `salt` and of each input's element i, cyclically, with the first
//                input's size. It may work in place. `cost` in ns sways the scheduler, and with
//                `fail` it throws if its first input has an odd number of elements.
//   TestJoin     The inputs end to end, which their producers may write in place.
//   TestView     A view. TestAlias is one that stays one blob with its source.
//   TestPrefix   The first (X[0] mod size) + 1 elements: a shape that depends on values.
//   TestPacked   X[i] plus the sum of W, which it packs.
//   TestRandom   One random key.
//   TestFill     `size` copies of `value`.
//   TestCall     Calls `on_call(id, ctx)`, and passes its input on.
//   TestEffect   The same, as a side effect.
//   TestLoad     Writes the blob `blob`, which it does not list.

namespace doppio {

class OpContext;

using Numbers = std::vector<int64_t>;

inline int64_t MixStep(int64_t hash, int64_t value) { return (hash * 31 + value + 7) % 1000003; }

inline Tensor Vector(const Numbers& values) {
  return Tensor::From<int64_t>(values, {std::ssize(values)});
}
inline Numbers Values(const Tensor& tensor) {
  return {tensor.values<int64_t>().begin(), tensor.values<int64_t>().end()};
}

// A net from lines such as "y, z = Type(a, b) salt=3 cost=9000"; arguments are integers.
NetSpec NetOf(const std::vector<std::string>& lines);

extern std::atomic<int> pack_count;
extern std::function<void(int64_t id, OpContext& ctx)> on_call;

}  // namespace doppio
