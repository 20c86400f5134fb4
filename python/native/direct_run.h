#pragma once

#include <optional>
#include <vector>

#include "doppio/predictor.h"
#include "python/native/running.h"

namespace doppio::python {

// The usual small request, whose time would otherwise go into names and maps: plain arrays for
// exactly the signature's inputs. It points the blobs of a workspace of its own at them. A request
// that suits the signature also meets what the model states, so it needs no further checks.
// All members need the GIL.
class DirectRun {
 public:
  explicit DirectRun(Predictor predictor);

  // Returns the outputs by name. Returns null, and has run nothing, for any other request, for a
  // net with effects, and while another thread is in here.
  nb::object Try(nb::handle values, Interruptible& runs, const RunOptions& options);

 private:
  struct Port {
    nb::object name;
    Blob* blob = nullptr;
    nb::object array{};  // Keeps an input alive during a run.
  };

  void StartWorkspace();
  // Returns the number of elements, if every array fits.
  std::optional<int64_t> Borrow(nb::handle values);

  Predictor predictor_;
  Workspace workspace_;
  std::vector<Port> inputs_, outputs_;
  bool available_;
};

}  // namespace doppio::python
