#include "core/io/signatures.h"

#include <algorithm>
#include <utility>

#include "core/io/minidb.h"

namespace doppio::io {

void RejectForeignFile(std::string_view content) {
  using namespace std::string_view_literals;
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {"PK\x03\x04", "a zip archive, such as .npz or PyTorch's .pt; Doppio reads none of those"},
      {"\x1f\x8b\x08", "compressed with gzip; unpack it first"},
      {"\xfd"
       "7zXZ\0"sv,
       "compressed with xz; unpack it first"},
      {"<!DOCTYPE", "a web page; download the raw file instead"},
      {"<!doctype", "a web page; download the raw file instead"},
      {"<html", "a web page; download the raw file instead"},
  };
  DOPPIO_CHECK(!content.empty(), "the file is empty");
  content.remove_prefix(std::min(content.find_first_not_of(" \r\n"), content.size()));
  for (const auto& [signature, what] : kSignatures) {
    DOPPIO_CHECK(!content.starts_with(signature), "the file is ", what);
  }
}

bool LooksLikeNpy(std::string_view content) { return content.starts_with("\x93NUMPY"); }

bool LooksLikeSafetensors(std::string_view content) {
  // It starts with a 64-bit length whose upper half is 0. A minidb has a value's length there.
  return content.size() >= 8 && LoadNumber<uint32_t>(content.data()) != 0 &&
         LoadNumber<uint32_t>(&content[4]) == 0;
}

bool LooksLikeMinidb(std::string_view content) {
  // It starts with a key's length. The first four bytes of a net make a far larger number.
  if (content.size() < sizeof(uint32_t)) return false;
  const auto key_bytes = LoadNumber<uint32_t>(content.data());
  return key_bytes > 0 && key_bytes <= kMaxKeyBytes && !LooksLikeSafetensors(content);
}

bool LooksLikeTensors(std::string_view content) {
  return LooksLikeNpy(content) || LooksLikeSafetensors(content) || LooksLikeMinidb(content);
}

bool LooksLikeOnnx(std::string_view content) {
  // It starts with field 1 as a number, ir_version, where a net has its name.
  return content.starts_with('\x08') && !LooksLikeTensors(content);
}

void RejectPyTorchModel(std::string_view content, const std::string& path) {
  const bool is_zip = content.starts_with("PK\x03\x04"),
             is_pickle = content.starts_with("\x80\x02");
  if (!(is_zip || is_pickle) || LooksLikeTensors(content) || path.ends_with(".npz")) return;
  if (path.ends_with(".pt2")) {
    FailAs(ErrorKind::kUnsupported,
           "the file is a program from torch.export; turn it into ONNX with",
           "\n  torch.onnx.export(torch.export.load(", Quoted(path), "), f=\"model.onnx\")");
  }
  FailAs(ErrorKind::kUnsupported, "the file is a ", is_zip ? "zip archive" : "pickle",
         ", such as PyTorch saves; load the model in PyTorch, and turn it into ONNX with",
         "\n  torch.onnx.export(model.eval(), (example_input,), \"model.onnx\")");
}

}  // namespace doppio::io
