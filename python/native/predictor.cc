#include "doppio/predictor.h"

#include <algorithm>
#include <utility>

#include "core/base/error_kind.h"
#include "core/inspect/profile_report.h"
#include "core/loading/load_plan.h"
#include "doppio/schema.h"
#include "python/native/arrays.h"
#include "python/native/direct_run.h"
#include "python/native/model.h"
#include "python/native/running.h"

namespace doppio::python {
namespace {

// A compiled net, or a plan, which starts afresh from its weights for each request.
class Runner {
 public:
  // With `consume`, it takes the model's weights, and so can free each as soon as it is packed.
  Runner(LoadedModel& loaded, bool consume) {
    LoadedModel own = consume ? std::exchange(loaded, {}) : loaded;
    WithoutGil([&] {
      if (own.plan) {
        signature_ = own.InferSignature();
        plan_ = std::move(own);
      } else {
        signature_ = predictor_.emplace(std::move(own.model), own.options).signature();
      }
    });
    if (predictor_) direct_.emplace(*predictor_);
    specs_ = InputSpecs(signature_.inputs);
    runs_ = Interruptible(!predictor_ || (predictor_->net().traits() & kNestedNets) != 0);
    for (const TensorSpec& spec : signature_.outputs) output_names_.push_back(nb::cast(spec.name));
  }

  const Signature& signature() const { return signature_; }

  nb::object Run(nb::handle values, double timeout) {
    const RunOptions options = OptionsWithTimeout(timeout);
    if (direct_) {
      if (nb::object outputs = direct_->Try(values, runs_, options); outputs.is_valid())
        return outputs;
    }
    const Inputs inputs(values, specs_);
    return predictor_ ? RunNet(inputs, options) : RunPlan(inputs, options);
  }

  nb::dict RunNet(const Inputs& inputs, const RunOptions& options) {
    TensorMap results = Compute(inputs, options);
    nb::dict outputs;
    for (size_t i = 0; i < output_names_.size(); ++i) {
      if (auto result = results.extract(signature_.outputs[i].name)) {
        outputs[output_names_[i]] = TakeArray(result.mapped());
      }
    }
    return outputs;
  }

  // Returns the tables, the JSON and the trace.
  nb::tuple Profile(nb::handle values, int64_t runs) {
    DOPPIO_CHECK_AS(kUnsupported, predictor_, "only a net can be profiled, not a plan");
    DOPPIO_CHECK_AS(kInvalidInput, runs > 0, "expected at least one run but got ", runs);
    const Inputs inputs(values, specs_);
    Compute(inputs, {});  // The first run also allocates and infers shapes.
    constexpr size_t kTracedRuns = 5;
    Profiler profiler(kTracedRuns * predictor_->net().step_count());
    for (int64_t run = 0; run < runs; ++run) {
      Compute(inputs, {.observer = &profiler});
      CheckSignals();
    }
    return nb::make_tuple(ProfileTables(profiler, runs),
                          formatting::JsonText(ProfileJson(profiler, runs)), profiler.Trace());
  }

 private:
  TensorMap Compute(const Inputs& inputs, const RunOptions& given) {
    TensorMap results;
    runs_.Run(inputs.size(), given, [&](const RunOptions& options) {
      results = predictor_->Run(inputs.tensors(), options);
    });
    return results;
  }

  nb::dict RunPlan(const Inputs& inputs, const RunOptions& given) {
    BlobMap results;
    Interruptible().Run(0, given, [&](const RunOptions& options) {
      results =
          RunPlanOnce(*plan_.plan, plan_.model.weights, inputs.Copies(), plan_.options, options);
    });
    return ToDict(results);
  }

  std::optional<Predictor> predictor_;
  std::optional<DirectRun> direct_;
  LoadedModel plan_;
  Signature signature_;
  InputSpecs specs_;
  std::vector<nb::object> output_names_;
  Interruptible runs_;
};

}  // namespace

void BindPredictor(nb::module_& module) {
  nb::class_<Runner>(module, "Predictor")
      .def(nb::init<LoadedModel&, bool>())
      .def("signature",
           [](const Runner& runner) {
             return nb::make_tuple(ToPython(runner.signature().inputs),
                                   ToPython(runner.signature().outputs));
           })
      .def("run", &Runner::Run)
      .def("profile", &Runner::Profile);
}

}  // namespace doppio::python
