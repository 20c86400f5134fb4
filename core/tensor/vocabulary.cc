#include "core/tensor/vocabulary.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>
#include <utility>

namespace doppio {
namespace {

uint64_t Hash(int64_t key) { return static_cast<uint64_t>(key); }
uint64_t Hash(const std::string& key) { return std::hash<std::string>()(key); }

}  // namespace

template <class Key>
uint32_t& Vocabulary::Table<Key>::Slot(const Key& key) {
  // Fibonacci hashing: the product's top bits, which spread consecutive keys evenly.
  const int shift = 64 - std::countr_zero(slots.size());
  for (uint64_t at = Hash(key) * 0x9e3779b97f4a7c15 >> shift;; ++at) {
    uint32_t& id = slots[at & (slots.size() - 1)];
    if (id == 0 || keys[id - 1] == key) return id;
  }
}

template <class Key>
int64_t Vocabulary::Table<Key>::Add(const Key& key, int64_t max_elements) {
  DOPPIO_CHECK(std::ssize(keys) + 1 < max_elements, "the index is full: it has ", keys.size(),
               " keys, and max_elements is ", max_elements);
  // At most a quarter of the slots are used, so a lookup seldom probes twice.
  if (4 * keys.size() >= slots.size()) {
    slots = std::vector<uint32_t>(2 * slots.size());
    for (size_t i = 0; i < keys.size(); ++i) Slot(keys[i]) = static_cast<uint32_t>(i + 1);
  }
  keys.push_back(key);
  return Slot(key) = static_cast<uint32_t>(keys.size());
}

template <class F>
void Vocabulary::WithTable(const Tensor& keys, const F& use) {
  DOPPIO_CHECK(keys.dtype() == key_type_, "the index has keys of ", key_type_, " but got ",
               keys.type());
  if (key_type_ == DType::kString) return use(strings_, keys.values<std::string>());
  if (key_type_ == DType::kInt32) return use(numbers_, keys.values<int32_t>());
  use(numbers_, keys.values<int64_t>());
}

Vocabulary::Vocabulary(DType key_type, int64_t max_elements)
    : key_type_(key_type), max_elements_(std::min<int64_t>(max_elements, INT32_MAX)) {
  DOPPIO_CHECK(key_type == DType::kInt32 || key_type == DType::kInt64 || key_type == DType::kString,
               "an index has keys of int32, int64 or string, not of ", key_type);
}

bool Vocabulary::frozen() const {
  const std::shared_lock lock(mutex_);
  return frozen_;
}

int64_t Vocabulary::size() const {
  const std::shared_lock lock(mutex_);
  return 1 + std::ssize(numbers_.keys) + std::ssize(strings_.keys);
}

Tensor Vocabulary::Keys() const {
  const std::shared_lock lock(mutex_);
  if (key_type_ == DType::kString) {
    return Tensor::From<std::string>(strings_.keys, {std::ssize(strings_.keys)});
  }
  Tensor keys(key_type_, {std::ssize(numbers_.keys)});
  Dispatch<int32_t, int64_t>(key_type_, [&]<class T>(T) {
    std::ranges::transform(numbers_.keys, keys.mutable_values<T>().begin(),
                           [](int64_t key) { return static_cast<T>(key); });
  });
  return keys;
}

void Vocabulary::Lookup(const Tensor& keys, std::span<int64_t> ids) {
  WithTable(keys, [&](auto& table, const auto values) {
    {
      const std::shared_lock lock(mutex_);
      for (size_t i = 0; i < values.size(); ++i) ids[i] = table.Slot(values[i]);
      if (frozen_ || std::ranges::count(ids, 0) == 0) return;
    }
    const std::unique_lock lock(mutex_);
    for (size_t i = 0; i < values.size(); ++i) {
      ids[i] = table.Slot(values[i]);
      if (ids[i] == 0 && !frozen_) ids[i] = table.Add(values[i], max_elements_);
    }
  });
}

void Vocabulary::Load(const Tensor& keys, size_t skip) {
  WithTable(keys, [&]<class T>(T& table, const auto values) {
    DOPPIO_CHECK(skip <= values.size(), "there is no first key to skip");
    // Caffe2 lets a loaded index have one key more than a grown one.
    DOPPIO_CHECK(std::cmp_less_equal(values.size() - skip, max_elements_), "there are ",
                 values.size() - skip, " keys, but max_elements is ", max_elements_);
    T loaded;
    for (size_t i = skip; i < values.size(); ++i) {
      const uint32_t id = loaded.Slot(values[i]);
      DOPPIO_CHECK(id == 0, "key ", i, " repeats key ", id + skip - 1);
      loaded.Add(values[i], INT64_MAX);
    }
    const std::unique_lock lock(mutex_);
    table = std::move(loaded);
  });
}

void Vocabulary::Freeze() {
  const std::unique_lock lock(mutex_);
  frozen_ = true;
}

}  // namespace doppio
