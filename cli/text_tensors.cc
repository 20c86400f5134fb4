#include "cli/text_tensors.h"

#include <algorithm>
#include <iterator>
#include <string_view>
#include <vector>

#include "core/platform/platform.h"

namespace doppio::tools {

bool IsTextPath(const std::string& path) {
  return path.ends_with(".txt") || path.ends_with(".TXT");
}

Tensor ReadLines(const std::string& path) {
  const std::string content = platform::ReadWholeFile(path);
  std::string_view text = content;
  DOPPIO_CHECK(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF"), path,
               ": the file is in UTF-16; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<std::string> lines;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    DOPPIO_CHECK(line.find('\r') == std::string_view::npos, path, ":", lines.size() + 1,
                 ": the line holds a carriage return; end lines with LF or CRLF");
    lines.emplace_back(line);
  }
  return Tensor::From<std::string>(lines, {std::ssize(lines)});
}

void WriteLines(const std::string& path, const BlobMap& blobs) {
  DOPPIO_CHECK(blobs.size() == 1, path, ": a text file holds one tensor, but there are ",
               blobs.size(), "; choose one with --fetch, or write a .minidb file");
  const auto& [name, blob] = *blobs.begin();
  DOPPIO_CHECK(blob.tensor().dtype() == DType::kString, path, ": a text file holds strings, but ",
               Quoted(name), " is ", blob.Describe());
  std::string text;
  for (const std::string& line : blob.tensor().values<std::string>()) {
    DOPPIO_CHECK(line.find_first_of("\r\n") == std::string::npos, path, ": a string of ",
                 Quoted(name), " holds a line end; write a .minidb file");
    text += line + '\n';
  }
  platform::WriteText(path, text);
}

}  // namespace doppio::tools
