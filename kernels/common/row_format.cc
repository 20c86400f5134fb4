#include "kernels/common/row_format.h"

namespace doppio {
namespace {

const char* Describe(RowFormat format) {
  constexpr const char* kNames[] = {
      "rows of an unknown format", "8-bit fused rows", "8-bit fused rows with a float16 scale",
      "4-bit fused rows",          "2-bit fused rows", "randomly quantized rows"};
  return kNames[static_cast<size_t>(format)];
}

}  // namespace

void CheckFusedRows(const TensorType& rows, RowFormat format, std::string_view name) {
  DOPPIO_CHECK(rows.row_format == format || rows.row_format == RowFormat::kUnknown, "expected ",
               Describe(format), " but ", Quoted(name), " holds ", Describe(rows.row_format));
  DOPPIO_CHECK(rows.rank() > 0, "expected ", Describe(format), " but ", Quoted(name),
               " is a scalar");
  const int64_t least =
      format == RowFormat::kRandom ? kRandomRowHeaderBytes : LayoutOf(format).trailer_bytes();
  DOPPIO_CHECK(rows.shape.back() >= least, "the rows of ", Quoted(name),
               " are too short: ", Describe(format), " take at least ", least,
               " bytes, but they have ", rows.shape.back());
}

int64_t FusedRowWidth(const TensorType& rows, RowFormat format, std::string_view name) {
  CheckFusedRows(rows, format, name);
  const RowLayout layout = LayoutOf(format);
  return CheckedMultiply(rows.shape.back() - layout.trailer_bytes(), layout.per_byte());
}

}  // namespace doppio
