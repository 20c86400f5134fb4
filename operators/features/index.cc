#include "core/tensor/vocabulary.h"
#include "doppio/operator.h"

// These operators change an index without naming it as an output, so they all run in list order.

namespace doppio {
namespace {

constexpr TypeSet kKeys = types::kIndex | types::kString;

Vocabulary& IndexOf(const OpContext& ctx) {
  const Blob& blob = ctx.InputBlob(0);
  DOPPIO_CHECK(blob.Holds<Vocabulary>(), "expected an index but ", Quoted(ctx.InputName(0)), " is ",
               blob.Describe());
  return blob.Get<Vocabulary>();
}

template <class Op>
void DeclareIndexInput(const Declaration<Op>& op) {
  op.Input("index", types::kObject, "From an IndexCreate operator or a minidb.").Traits(kOrdered);
}

struct IndexCreate {
  DType key_type = DType::kUndefined;
  int64_t max_elements = INT32_MAX;

  void Infer(InferContext&) const {}
  void Run(OpContext& ctx) const {
    Blob index;
    index.Emplace<Vocabulary>(key_type, max_elements);
    ctx.SetOutput(0, index);
  }
};

void DeclareCreate(const Declaration<IndexCreate>& op) {
  op.Arg("max_elements", &IndexCreate::max_elements, "Every id stays below this.")
      .Output("index", "It has no keys yet.")
      .Traits(kOrdered | kMakesOutputs);
}

DOPPIO_OPERATOR_AS(IntIndexCreate, IndexCreate{DType::kInt32})
    .Doc("Makes an index, which gives int32 keys consecutive ids from 1.")
    .With(DeclareCreate);

DOPPIO_OPERATOR_AS(LongIndexCreate, IndexCreate{DType::kInt64})
    .Doc("Makes an index, which gives int64 keys consecutive ids from 1.")
    .With(DeclareCreate);

DOPPIO_OPERATOR_AS(StringIndexCreate, IndexCreate{DType::kString})
    .Doc("Makes an index, which gives strings consecutive ids from 1.")
    .With(DeclareCreate);

struct IndexGet {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt64, ctx.InputShape(1)); }
  void Run(OpContext& ctx) const { IndexOf(ctx).Lookup(ctx.Input(1), ctx.Output<int64_t>(0)); }
};

DOPPIO_OPERATOR(IndexGet)
    .Doc("Looks up ids. An unknown key is added to the index or, if that is frozen, gets 0.")
    .With(DeclareIndexInput<IndexGet>)
    .Input("keys", kKeys, "Of the index's type.")
    .Output("ids", "int64, in the shape of the keys.");

struct IndexLoad {
  bool skip_first_entry = false;

  void Infer(InferContext&) const {}
  void Run(OpContext& ctx) const {
    IndexOf(ctx).Load(ctx.Input(1), skip_first_entry ? 1 : 0);
    ctx.SetOutput(0, ctx.InputBlob(0));
  }
};

DOPPIO_OPERATOR(IndexLoad)
    .Doc("Replaces an index's keys, even if it is frozen.")
    .Arg("skip_first_entry", &IndexLoad::skip_first_entry,
         "Leaves out the first item, for a list that has a placeholder for the id 0.")
    .With(DeclareIndexInput<IndexLoad>)
    .Input("items", kKeys, "Distinct keys, in the order of their ids.")
    .Output("loaded", "The same index.")
    .Traits(kMakesOutputs)
    .AllowOverwrite();

struct IndexFreeze {
  void Infer(InferContext&) const {}
  void Run(OpContext& ctx) const {
    IndexOf(ctx).Freeze();
    ctx.SetOutput(0, ctx.InputBlob(0));
  }
};

DOPPIO_OPERATOR(IndexFreeze)
    .Doc("Stops IndexGet from adding keys to an index.")
    .With(DeclareIndexInput<IndexFreeze>)
    .Output("frozen", "The same index.")
    .Traits(kMakesOutputs)
    .AllowOverwrite();

struct IndexSize {
  void Infer(InferContext& ctx) const { ctx.SetOutput(0, DType::kInt64, {}); }
  void Run(OpContext& ctx) const { ctx.Output<int64_t>(0)[0] = IndexOf(ctx).size(); }
};

DOPPIO_OPERATOR(IndexSize)
    .Doc("Counts an index's ids.")
    .With(DeclareIndexInput<IndexSize>)
    .Output("size", "An int64 scalar: the number of keys, plus 1 for the id 0.");

struct IndexStore {
  void Run(OpContext& ctx) const { ctx.SetOutput(0, IndexOf(ctx).Keys()); }
};

DOPPIO_OPERATOR(IndexStore)
    .Doc("Lists an index's keys.")
    .With(DeclareIndexInput<IndexStore>)
    .Output("items", "In the order of their ids.");

}  // namespace
}  // namespace doppio
