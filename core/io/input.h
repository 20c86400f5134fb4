#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/error_kind.h"
#include "core/platform/file.h"
#include "doppio/error.h"

// Parsers read files with system calls and not through a mapping, because touching a mapping of a
// file that another program has just truncated kills the process. Large arrays go straight from the
// file to their tensors. The rest passes through a small buffer.

namespace doppio::io {

// An open file with a read buffer, for one thread.
class DOPPIO_API BufferedFile : public platform::File {
 public:
  explicit BufferedFile(const std::string& path) : File(path, Use::kRead) {}

  // Valid until the next call.
  std::string_view View(size_t offset, size_t count) {
    if (offset < start_ || offset + count > start_ + filled_) Fill(offset, count);
    return {buffer_.get() + (offset - start_), count};
  }
  void Copy(size_t offset, std::span<std::byte> to);

 private:
  void Fill(size_t offset, size_t count);

  std::unique_ptr<char[]> buffer_;
  size_t capacity_ = 0;
  size_t start_ = 0, filled_ = 0;  // The part of the file that the buffer holds.
};

// A range of bytes in a file or in memory. Like a string_view, it owns nothing.
class DOPPIO_API Input {
 public:
  Input() = default;
  explicit Input(std::string_view memory) : memory_(memory.data()), size_(memory.size()) {}
  explicit Input(BufferedFile& file) : file_(&file), size_(file.size()) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  size_t offset() const { return offset_; }
  // Null for memory.
  platform::File* file() const { return file_; }

  // Removes up to `count` bytes from the front, and returns them.
  Input Take(size_t count) {
    Input front = *this;
    front.size_ = std::min(count, size_);
    offset_ += front.size_;
    size_ -= front.size_;
    return front;
  }

  // Up to `count` bytes from the front, or all of them. A view is valid only until the next read of
  // any range of the same file.
  std::string_view Peek(size_t count) const {
    count = std::min(count, size_);
    return file_ != nullptr ? file_->View(offset_, count)
                            : std::string_view(memory_ + offset_, count);
  }
  std::string_view View() const { return Peek(size_); }

  std::string String() const;
  // Copies all size() bytes.
  void CopyTo(std::byte* to) const;

 private:
  BufferedFile* file_ = nullptr;
  const char* memory_ = nullptr;
  size_t offset_ = 0, size_ = 0;
};

// A slice of this size is still in the cache when it is converted.
inline constexpr size_t kSliceBytes = size_t{1} << 17;

// Calls `use(slice, index of its first item)` on consecutive slices of whole items.
template <class F>
void ForSlices(Input data, size_t item_bytes, const F& use) {
  const size_t items = kSliceBytes / item_bytes;
  for (size_t first = 0; !data.empty(); first += items) {
    use(data.Take(items * item_bytes).View(), first);
  }
}

// Returns `parse(content)` for a file or a pipe. If the file is changed meanwhile, that is the
// error, whatever `parse` made of it.
template <class F>
auto ParseFile(const std::string& path, const F& parse) {
  BufferedFile file(path);
  const std::string streamed = file.size() == 0 ? file.ReadToEnd() : "";
  try {
    auto result = parse(file.size() == 0 ? Input(streamed) : Input(file));
    file.CheckUnchanged();
    return result;
  } catch (const Error&) {
    file.CheckUnchanged();
    RethrowAs(ErrorKind::kInvalidModel);
  }
}

}  // namespace doppio::io
