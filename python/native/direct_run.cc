#include "python/native/direct_run.h"

#include <cstdint>
#include <string>
#include <utility>

#include "python/native/arrays.h"

namespace doppio::python {
namespace {

// A larger request gains nothing here, and the Predictor knows when to free its memory.
constexpr int64_t kMostElements = 1 << 16;

}  // namespace

DirectRun::DirectRun(Predictor predictor)
    : predictor_(std::move(predictor)),
      available_(predictor_.net().traits() == 0 && predictor_.net().optional_inputs().empty()) {
  for (const std::string& name : predictor_.inputs()) inputs_.push_back({nb::cast(name)});
  for (const std::string& name : predictor_.outputs()) outputs_.push_back({nb::cast(name)});
  StartWorkspace();
}

void DirectRun::StartWorkspace() {
  workspace_ = predictor_.NewWorkspace();
  for (std::vector<Port>* ports : {&inputs_, &outputs_}) {
    for (Port& port : *ports) port.blob = &workspace_.CreateBlob(nb::cast<std::string>(port.name));
  }
}

std::optional<int64_t> DirectRun::Borrow(nb::handle values) {
  if (nb::len(values) != inputs_.size()) return std::nullopt;
  const bool by_name = PyDict_Check(values.ptr());
  const std::vector<TensorSpec>& specs = predictor_.signature().inputs;
  int64_t size = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Port& input = inputs_[i];
    input.array = nb::borrow(by_name ? PyDict_GetItem(values.ptr(), input.name.ptr())
                                     : PyList_GetItem(values.ptr(), static_cast<Py_ssize_t>(i)));
    Tensor& tensor = input.blob->mutable_tensor();
    if (!input.array.is_valid() || !BorrowIfItFits(input.array, specs[i], tensor))
      return std::nullopt;
    size += tensor.size();
  }
  return size;
}

nb::object DirectRun::Try(nb::handle values, Interruptible& runs, const RunOptions& options) {
  if (!std::exchange(available_, false)) return {};
  struct Finish {
    DirectRun& self;
    ~Finish() {
      for (Port& input : self.inputs_) input.array.reset();
      self.available_ = true;
    }
  } const finish{*this};

  const std::optional<int64_t> size = Borrow(values);
  if (!size || *size > kMostElements) return {};
  try {
    runs.Run(*size, options,
             [this](const RunOptions& given) { predictor_.net().Run(workspace_, given); });
  } catch (const OutOfResources&) {
    StartWorkspace();  // The old one goes, with all that its operators keep.
    throw;
  }
  nb::dict results;
  for (const Port& output : outputs_) {
    if (output.blob->is_tensor()) results[output.name] = TakeArray(output.blob->mutable_tensor());
  }
  return nb::steal(results.release());
}

}  // namespace doppio::python
