#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "doppio/detail/range.h"
#include "doppio/detail/tensor_type.h"

namespace doppio {

// Maps the elements of a quantized tensor to entries in a table of per-channel parameters. Where a
// channel's elements lie in long runs, the table has one entry for each channel. Where the channel
// changes too often for that, as on the last axis, it has one for each element of a period, and
// kernels load parameters as they load elements.
class ChannelMap {
 public:
  ChannelMap() = default;  // One channel.
  explicit ChannelMap(const TensorType& type) {
    if (!type.quantization.per_channel() || type.size() == 0) return;
    const int axis = type.quantization.axis();
    if (type.shape[axis] == 1) return;
    channels_ = entries_ = type.shape[axis];
    run_ = type.shape.ProductFrom(axis + 1);
    per_element_ = run_ == 1 || (run_ < kShortRun && channels_ * run_ <= kLongestPeriod);
    if (per_element_) entries_ = RoundUp(kShortestPeriod, channels_ * run_);
  }

  bool per_element() const { return per_element_; }
  int64_t entries() const { return entries_; }
  bool operator==(const ChannelMap&) const = default;

  // Sets the first entries() items of `table` from `of_channel(size_t channel)`.
  template <class T, class F>
  void Fill(T* table, const F& of_channel) const {
    const int64_t repeats = per_element_ ? run_ : 1;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      std::fill_n(table + channel * repeats, repeats, of_channel(static_cast<size_t>(channel)));
    }
    for (int64_t i = channels_ * repeats; i < entries_; ++i) {
      table[i] = table[i - channels_ * repeats];
    }
  }

  // Cuts `elements` into runs that share an entry or, per element, use consecutive ones.
  class Runs {
   public:
    Runs(const ChannelMap& map, Range elements) : end_(elements.end) {
      length_ = map.per_element_ ? map.entries_ : map.run_;
      count_ = map.per_element_ ? 1 : map.channels_;
      const int64_t offset = elements.begin % length_;
      entry_ = map.per_element_ ? offset : elements.begin / length_ % count_;
      run_ = {elements.begin, std::min(elements.begin - offset + length_, end_)};
    }
    bool done() const { return run_.begin == end_; }
    Range run() const { return run_; }
    int64_t entry() const { return entry_; }  // Of the run's first element.
    void Next() {
      run_ = {run_.end, std::min(run_.end + length_, end_)};
      entry_ = entry_ + 1 < count_ ? entry_ + 1 : 0;
    }

   private:
    Range run_;
    int64_t end_, length_, count_, entry_;
  };

 private:
  // A period spans many vectors, and its table stays in the first-level cache.
  static constexpr int64_t kShortRun = 64, kShortestPeriod = 1024, kLongestPeriod = 4096;

  int64_t channels_ = 1;
  int64_t run_ = int64_t{1} << 62;
  int64_t entries_ = 1;
  bool per_element_ = false;
};

}  // namespace doppio
