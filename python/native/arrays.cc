#include "python/native/arrays.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <utility>

#include "core/io/file.h"

namespace doppio::python {
namespace {

// These references are never dropped, since the interpreter is gone before static destructors run.
nb::handle ndarray, asarray, helpers;

struct Element {
  DType dtype;
  const char* format;  // As in Python's `struct`.
};

constexpr Element kElements[] = {
    {DType::kFloat, "f"},  {DType::kInt64, sizeof(long) == 8 ? "l" : "q"},
    {DType::kInt32, "i"},  {DType::kUint8, "B"},
    {DType::kDouble, "d"}, {DType::kHalf, "e"},
    {DType::kBool, "?"},   {DType::kInt8, "b"},
    {DType::kInt16, "h"},  {DType::kUint16, "H"},
};

// kUndefined for a type that Doppio lacks, and for swapped or unaligned elements, whose formats
// have a prefix.
DType DTypeOfBuffer(const Py_buffer& buffer) {
  const char code = buffer.format[0];
  if (code == 'l' || code == 'q') return buffer.itemsize == 8 ? DType::kInt64 : DType::kInt32;
  for (const Element& element : kElements) {
    if (element.format[0] == code) return element.dtype;
  }
  return DType::kUndefined;
}

// Undefined unless a tensor can use the array's memory as it is.
Tensor Borrow(nb::handle array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return {};
  }
  TensorType type{buffer.ndim <= kMaxRank ? DTypeOfBuffer(buffer) : DType::kUndefined};
  for (int axis = 0; axis < std::min(buffer.ndim, kMaxRank); ++axis) {
    type.shape.Append(buffer.shape[axis]);
  }
  const std::span bytes(static_cast<const std::byte*>(buffer.buf), static_cast<size_t>(buffer.len));
  PyBuffer_Release(&buffer);  // NumPy keeps the memory for as long as the array lives.
  return type.dtype == DType::kUndefined ? Tensor() : Tensor::Borrow(bytes, type);
}

Tensor CopyStrings(nb::handle array) {
  Tensor tensor(DType::kString, Shape(nb::cast<std::vector<int64_t>>(array.attr("shape"))));
  auto next = tensor.mutable_values<std::string>().begin();
  for (const nb::handle item : array.attr("flat")) *next++ = nb::cast<std::string>(item);
  return tensor;
}

bool Accepts(const TensorSpec& spec, DType dtype) {
  return spec.dtype == dtype || spec.dtype == DType::kUndefined ||
         std::ranges::count(spec.other_dtypes, dtype) != 0;
}

std::vector<std::string> DTypeNames(const TensorSpec& spec) {
  std::vector<std::string> names;
  if (spec.dtype != DType::kUndefined) names.push_back(ToString(spec.dtype));
  for (const DType dtype : spec.other_dtypes) names.push_back(ToString(dtype));
  return names;
}

// Sets `owner` to the array whose memory the tensor borrows. `spec` may be null.
Tensor ToTensor(const std::string& name, nb::handle value, const TensorSpec* spec,
                nb::object& owner) try {
  if (value.type().is(ndarray)) {
    Tensor tensor = Borrow(value);
    if (tensor.defined() && (spec == nullptr || Accepts(*spec, tensor.dtype()))) {
      owner = nb::borrow(value);
      return tensor;
    }
  }
  const nb::object parts = helpers.attr("take_apart")(
      name, value, spec != nullptr && !spec->quantized ? DTypeNames(*spec) : DTypeNames({}));
  owner = parts[0];
  Tensor tensor = Borrow(owner);
  if (!tensor.defined()) return CopyStrings(owner);

  TensorType type = tensor.type();
  type.row_format = io::ParseRowFormat(nb::cast<std::string>(parts[1]));
  if (const auto scales = nb::cast<std::vector<float>>(parts[2]); !scales.empty()) {
    const auto zero_points = nb::cast<std::vector<int32_t>>(parts[3]);
    const auto axis = nb::cast<std::optional<int>>(parts[4]);
    type.quantization = axis ? Quantization::PerChannel(scales, zero_points, type.shape.Axis(*axis))
                             : Quantization::PerTensor(scales[0], zero_points.at(0));
  }
  return Tensor::Borrow(tensor.bytes(), type);
} catch (const Error& error) {
  FailAs(error.kind() == ErrorKind::kOutOfResources ? error.kind() : ErrorKind::kInvalidInput,
         Quoted(name), ": ", error.what());
}

// The owner of a result's memory, which NumPy reaches through the buffer protocol.
struct Memory {
  Tensor tensor;
  std::span<std::byte> bytes{};
  std::array<Py_ssize_t, kMaxRank> shape{}, strides{};
};

int GetBuffer(PyObject* self, Py_buffer* buffer, int flags) {
  Memory& memory = *nb::inst_ptr<Memory>(self);
  const Tensor& tensor = memory.tensor;
  if (PyBuffer_FillInfo(buffer, self, memory.bytes.data(), std::ssize(memory.bytes), 0, flags) !=
      0) {
    return -1;
  }
  if ((flags & PyBUF_RECORDS_RO) != PyBUF_RECORDS_RO) return 0;  // The reader wants plain bytes.
  buffer->format =
      const_cast<char*>(std::ranges::find(kElements, tensor.dtype(), &Element::dtype)->format);
  buffer->itemsize = static_cast<Py_ssize_t>(SizeOf(tensor.dtype()));
  buffer->ndim = tensor.rank();
  buffer->shape = memory.shape.data();
  buffer->strides = memory.strides.data();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    buffer->shape[axis] = tensor.dim(axis);
    buffer->strides[axis] = tensor.shape().ProductFrom(axis + 1) * buffer->itemsize;
  }
  return 0;
}

template <class T>
std::vector<T> Listed(std::span<const T> values) {
  return {values.begin(), values.end()};
}

nb::object ToPython(const std::optional<Shape>& shape) {
  return shape ? nb::cast(Listed(shape->dims())) : nb::none();
}

}  // namespace

Inputs::Inputs(nb::handle values, const InputSpecs& inputs) {
  const std::vector<TensorSpec>& specs = inputs.ordered;
  arrays_.reserve(specs.size());
  if (nb::isinstance<nb::dict>(values)) {
    for (const auto [key, value] : nb::borrow<nb::dict>(values)) {
      std::string name;
      if (!nb::try_cast(key, name)) name = nb::cast<std::string>(nb::str(key));
      const auto place = inputs.places.find(name);
      Add(std::move(name), value, place != inputs.places.end() ? &specs[place->second] : nullptr);
    }
    return;
  }
  if (nb::len(values) != specs.size()) {
    std::vector<std::string> names;
    for (const TensorSpec& spec : specs) names.push_back(spec.name);
    FailAs(ErrorKind::kInvalidInput, "expected ", specs.size(), " inputs (", Join(names),
           ") but got ", nb::len(values));
  }
  for (size_t i = 0; i < specs.size(); ++i) Add(specs[i].name, nb::object(values[i]), &specs[i]);
}

void Inputs::Add(std::string name, nb::handle value, const TensorSpec* spec) {
  Tensor tensor = ToTensor(name, value, spec, arrays_.emplace_back());
  size_ += tensor.size();
  tensors_.emplace(std::move(name), std::move(tensor));
}

TensorMap Inputs::Copies() const {
  TensorMap copies;
  for (const auto& [name, tensor] : tensors_) copies.emplace(name, tensor.Owned());
  return copies;
}

Blob ToBlob(const std::string& name, nb::handle value) {
  if (nb::isinstance<Blob>(value)) return nb::cast<Blob>(value);
  if (std::string text; nb::try_cast(value, text)) {
    Blob blob;
    blob.Emplace<std::string>(std::move(text));
    return blob;
  }
  nb::object owner;
  return ToTensor(name, value, nullptr, owner).Owned();
}

BlobMap ToBlobs(const nb::dict& values) {
  BlobMap blobs;
  for (const auto [key, value] : values) {
    const auto name = nb::cast<std::string>(nb::str(key));
    blobs[name] = ToBlob(name, value);
  }
  return blobs;
}

nb::object ToPython(Tensor tensor) {
  if (tensor.dtype() == DType::kString) {
    nb::list items;
    for (const std::string& item : tensor.values<std::string>()) items.append(Bytes(item));
    return helpers.attr("string_array")(items, Listed(tensor.shape().dims()));
  }
  const Quantization quantization = tensor.quantization();
  const RowFormat row_format = tensor.type().row_format;
  const std::span<std::byte> bytes = tensor.mutable_bytes();  // Copies what is shared.
  nb::object array = asarray(nb::cast(Memory{std::move(tensor), bytes}));
  if (!quantization && row_format == RowFormat::kUnknown) return array;
  return helpers.attr("put_together")(
      array, std::string(io::RowFormatName(row_format)),
      quantization ? Listed(quantization.scales()) : std::vector<float>(),
      Listed(quantization.zero_points()), quantization.axis());
}

nb::object ToPython(Blob blob) {
  if (blob.is_tensor()) return ToPython(std::move(blob.mutable_tensor()));
  if (blob.Holds<std::string>()) return Bytes(blob.Get<std::string>());
  return nb::cast(std::move(blob));
}

nb::list ToPython(std::span<const TensorSpec> specs) {
  nb::list list;
  for (const TensorSpec& spec : specs) {
    list.append(nb::make_tuple(spec.name, DTypeNames(spec), ToPython(spec.shape), spec.quantized,
                               spec.ids ? nb::cast(spec.ids->end) : nb::none(),
                               ToPython(spec.example)));
  }
  return list;
}

void BindArrays(nb::module_& module) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  ndarray = nb::object(numpy.attr("ndarray")).release();
  asarray = nb::object(numpy.attr("asarray")).release();
  helpers = nb::module_::import_("doppio._arrays").release();

  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(GetBuffer)},
                                {0, nullptr}};
  nb::class_<Memory>(module, "Memory", nb::type_slots(slots));
  nb::class_<Blob>(module, "OpaqueBlob",
                   "A blob that is no tensor, such as an index. It can be fed and saved.")
      .def("__repr__", [](const Blob& blob) { return Text("<blob: ", blob.Describe(), '>'); });
}

}  // namespace doppio::python
