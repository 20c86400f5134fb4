#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "doppio/detail/blob_map.h"
#include "doppio/signature.h"
#include "python/native/binding.h"

// Tensors to and from NumPy. All that is not a plain array goes through doppio/_arrays.py.

namespace doppio::python {

// A model's inputs, in order and by name.
struct InputSpecs {
  explicit InputSpecs(std::vector<TensorSpec> specs = {}) : ordered(std::move(specs)) {
    for (size_t i = 0; i < ordered.size(); ++i) places.emplace(ordered[i].name, i);
  }

  std::vector<TensorSpec> ordered;
  std::unordered_map<std::string, size_t> places;
};

// A request's tensors, which borrow the memory of the arrays that it holds.
class Inputs {
 public:
  // `values` is a dict by name, or a list in the order of `inputs`. Numbers are converted to the
  // dtypes that the specs ask for. Throws InvalidInput.
  Inputs(nb::handle values, const InputSpecs& inputs);

  const TensorMap& tensors() const { return tensors_; }
  TensorMap Copies() const;
  int64_t size() const { return size_; }  // The elements of all tensors.

 private:
  void Add(std::string name, nb::handle value, const TensorSpec* spec);

  std::vector<nb::object> arrays_;
  TensorMap tensors_;
  int64_t size_ = 0;
};

// Makes `tensor` a view of `value`, if that is a plain array whose dtype and shape suit the spec.
bool BorrowIfItFits(nb::handle value, const TensorSpec& spec, Tensor& tensor);

// A copy, so that no later write to the array can reach packed weights. bytes and str become a
// string blob.
Blob ToBlob(const std::string& name, nb::handle value);
BlobMap ToBlobs(const nb::dict& values);

// The array takes over the tensor's memory, which leaves the tensor undefined, unless that memory
// is small, shared or borrowed. Then it is a copy.
nb::object TakeArray(Tensor& tensor);
// A blob that is neither a tensor nor a string becomes an opaque object, which ToBlob accepts.
nb::object ToPython(Blob blob);

// Empties the map.
template <class Map>
nb::dict ToDict(Map& blobs) {
  nb::dict values;
  for (auto& [name, blob] : blobs) values[nb::cast(name)] = ToPython(std::move(blob));
  blobs.clear();
  return values;
}

// A list of the arguments of doppio.TensorSpec.
nb::list ToPython(std::span<const TensorSpec> specs);

}  // namespace doppio::python
