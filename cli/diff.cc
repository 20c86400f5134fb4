#include "cli/command.h"
#include "cli/report.h"
#include "cli/tolerance_flags.h"
#include "doppio/tensor_file.h"

namespace doppio::tools {
namespace {

int Diff(Operands operands) {
  const BlobMap got = ReadAnyTensorFile(operands[0]), expected = ReadAnyTensorFile(operands[1]);
  const std::vector<Difference> differences = Compare(got, expected, ToleranceFromFlags());
  if (FLAGS_json) {
    const auto format = [](const Difference& found) {
      return Json{{"blob", found.blob}, {"message", found.message}};
    };
    PrintJson({{"equal", differences.empty()}, {"differences", JsonList(differences, format)}});
  } else {
    for (const auto& [blob, message] : differences) Print(Text(Quoted(blob), ": ", message, '\n'));
    if (differences.empty()) Print(Text("no differences; blobs compared: ", got.size(), '\n'));
  }
  DOPPIO_CHECK(differences.empty(), operands[0], " and ", operands[1], " differ");
  return 0;
}

const bool kRegistered = Register({
    .name = "diff",
    .operands = "GOT EXPECTED",
    .summary = "Compares two files of tensors, blob by blob.",
    .details = "Each is a safetensors file, a minidb, or a .npy file, whose tensor is named "
               "\"array\". NaN equals NaN. The exit status is 1 if they differ.",
    .example = "doppio diff output.safetensors expected.safetensors --atol=1e-5",
    .flags = {"atol", "rtol", "max_quant_step", "json"},
    .run = Diff,
});

}  // namespace
}  // namespace doppio::tools
