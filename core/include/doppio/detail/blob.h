#pragma once

#include <memory>
#include <string>
#include <typeinfo>
#include <utility>

#include "doppio/tensor.h"

namespace doppio {

// A tensor, any other C++ value, or nothing yet. Copies share an object, as pointers would.
class DOPPIO_API Blob {
 public:
  Blob() = default;
  Blob(Tensor tensor) : tensor_(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)

  bool empty() const { return !is_tensor() && !object_; }
  bool is_tensor() const { return tensor_.defined(); }

  // Undefined unless is_tensor().
  const Tensor& tensor() const { return tensor_; }
  // Drops any object.
  Tensor& mutable_tensor() {
    if (object_) object_.reset();
    return tensor_;
  }

  template <class T>
  bool Holds() const {
    return object_ && *object_type_ == typeid(T);
  }
  // Throws unless Holds<T>().
  template <class T>
  T& Get() const {
    DOPPIO_CHECK(Holds<T>(), "the blob holds ", Describe(), ", not the kind of object expected");
    return *static_cast<T*>(object_.get());
  }
  template <class T, class... Args>
  T& Emplace(Args&&... args) {
    object_ = std::make_shared<T>(std::forward<Args>(args)...);
    object_type_ = &typeid(T);
    tensor_ = Tensor();
    return Get<T>();
  }

  // "float[2, 3]", "a string", "an object" or "nothing".
  std::string Describe() const;

 private:
  std::shared_ptr<void> object_;
  const std::type_info* object_type_ = nullptr;
  Tensor tensor_;
};

}  // namespace doppio
