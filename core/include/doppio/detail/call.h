#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "doppio/detail/blob.h"

// The records behind the contexts of op_context.h. They are in a header so that access to inputs
// and outputs is inline; operators do not use them.

namespace doppio::internal {

struct RunEnvironment;
struct Step;

// Sole ownership of an object whose type only its user knows.
class Box {
 public:
  Box() = default;
  template <class T>
  explicit Box(T* object)
      : object_(object), destroy_([](void* held) { delete static_cast<T*>(held); }) {}
  Box(Box&& other) noexcept { *this = std::move(other); }
  Box& operator=(Box&& other) noexcept {
    std::swap(object_, other.object_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Box() {
    if (object_ != nullptr) destroy_(object_);
  }

  void* get() const { return object_; }
  template <class T>
  T& GetOrCreate() {
    if (object_ == nullptr) *this = Box(new T());
    return *static_cast<T*>(object_);
  }

 private:
  void* object_ = nullptr;
  void (*destroy_)(void*) = nullptr;
};

// One value of a plan, in one workspace.
struct Slot {
  enum class Home : uint8_t {
    kConstant,  // In the plan.
    kEntry,     // A blob of the workspace, as the run found it.
    kResult,    // A blob of the workspace, which the run writes.
    kArena,     // In `memory`, which other values use before and after.
    kView,      // In the memory of the value that it is a view of.
    kPrivate,   // In `own`.
  };

  Blob* blob = &own;
  Tensor* memory = nullptr;  // For kArena; it differs from `buffer` while the value is placed.
  size_t offset = 0;
  int64_t row_stride = 0;
  Home home = Home::kPrivate;
  bool stale = true;  // `blob` does not have `type` yet.
  bool used = true;   // While packing: an input whose values the plan must keep.
  bool placed = false;
  Blob own;
  TensorType type;       // As inferred, which may be long before the value exists.
  uint64_t changed = 0;  // The round of inference that last changed `type`.
  Tensor* buffer = nullptr;
  const std::string* name = nullptr;
};

// One step of a plan, in one workspace.
struct Call {
  Slot* const* inputs = nullptr;
  Slot* const* outputs = nullptr;
  int input_count = 0;
  int output_count = 0;
  const void* packed = nullptr;
  Box state;
  const Step* step = nullptr;
  RunEnvironment* environment = nullptr;
  bool declined = false;
  Call* parts = nullptr;
  double flops = 0, bytes = 0;
  int64_t nested_ticks = 0;  // While observed: the time of its nested nets' steps.
  Box own_packed;
  Box packed_versions;
};

}  // namespace doppio::internal
