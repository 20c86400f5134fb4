#pragma once

#include <cstdint>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "doppio/tensor.h"

namespace doppio {

// Caffe2's Index blob: maps int32, int64 or string keys to consecutive ids that start at 1. Threads
// may share one.
class DOPPIO_API Vocabulary {
 public:
  // Every id stays below `max_elements`.
  Vocabulary(DType key_type, int64_t max_elements);

  DType key_type() const { return key_type_; }
  int64_t max_elements() const { return max_elements_; }
  bool frozen() const;
  // The number of keys, plus 1 for the id 0.
  int64_t size() const;
  // The keys in the order of their ids.
  Tensor Keys() const;

  // Writes each key's id. An unknown key is added or, once the vocabulary is frozen, gets 0.
  void Lookup(const Tensor& keys, std::span<int64_t> ids);
  // Replaces the keys by all but the first `skip` of these. After an error the old keys remain.
  void Load(const Tensor& keys, size_t skip = 0);
  void Freeze();

 private:
  // An open-addressing hash table with linear probing.
  template <class Key>
  struct Table {
    // The slot that holds the key's id, or the empty one where it belongs.
    uint32_t& Slot(const Key& key);
    // Adds a key that is not there yet, and returns its id.
    int64_t Add(const Key& key, int64_t max_elements);

    std::vector<Key> keys;
    std::vector<uint32_t> slots = std::vector<uint32_t>(16);  // Ids; 0 is empty.
  };

  template <class F>
  void WithTable(const Tensor& keys, const F& use);

  const DType key_type_;
  const int64_t max_elements_;
  mutable std::shared_mutex mutex_;  // Guards the members below.
  bool frozen_ = false;
  Table<int64_t> numbers_;
  Table<std::string> strings_;
};

}  // namespace doppio
