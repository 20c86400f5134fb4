// Serves dlrm.pbtxt with its tables divided among MPI ranks:
//
//   mpirun -n 2 sharded_dlrm dlrm.pbtxt WEIGHTS REQUEST...
//
// A rank pools the whole batch from its own tables. An AllToAll then gives it all tables' results
// for its own part of the batch, which it scores. Rank 0 writes all scores to REQUEST.scores. The
// number of ranks must divide the number of tables and each batch.

#include <cstdio>
#include <set>

#include "doppio/doppio.h"
#include "doppio/mpi_session.h"
#include "doppio/tensor_file.h"

namespace {

using doppio::Argument;
using doppio::NetSpec;
using doppio::OpSpec;
using doppio::Range;

// This rank's part of `count` things.
Range Share(const doppio::MpiSession& session, int64_t count, const char* things) {
  DOPPIO_CHECK(count % session.size() == 0, count, ' ', things, " cannot be divided among ",
               session.size(), " ranks");
  const int64_t each = count / session.size();
  return {session.rank() * each, (session.rank() + 1) * each};
}

// The net starts with a lookup for each table, and the Concat that joins their results.
NetSpec Shard(const NetSpec& whole, const doppio::MpiSession& session) {
  std::span<const OpSpec> ops = whole.ops;
  size_t tables = 0;
  while (tables < ops.size() && ops[tables].type.starts_with("SparseLengths")) ++tables;
  DOPPIO_CHECK(tables > 0 && tables < ops.size() && ops[tables].type == "Concat",
               "expected the net to start with its lookups and their Concat");
  NetSpec net{.name = whole.name, .external_outputs = {"all_scores"}, .source = whole.source};
  OpSpec concat = ops[tables];
  concat.inputs.clear();
  for (const OpSpec& lookup : Share(session, static_cast<int64_t>(tables), "tables").Of(ops)) {
    net.ops.push_back(lookup);
    concat.inputs.push_back(lookup.outputs.at(0));
  }
  const std::string pooled = std::exchange(concat.outputs.at(0), "own");
  net.ops.insert(net.ops.end(),
                 {concat,
                  // Rank i's columns for this rank's samples arrive as the i-th block of rows.
                  {"AllToAll", {"world", "own"}, {"blocks"}},
                  {"Split", {"blocks"}, {}, {Argument::Int("axis", 0)}}});
  for (int rank = 0; rank < session.size(); ++rank) {
    net.ops.back().outputs.push_back(doppio::Text("block_", rank));
  }
  concat.inputs = net.ops.back().outputs;
  concat.outputs[0] = pooled;
  net.ops.push_back(concat);
  net.ops.insert(net.ops.end(), ops.begin() + static_cast<ptrdiff_t>(tables) + 1, ops.end());
  net.ops.push_back({"MPIAllgather", {"world", "scores"}, {"all_scores"}});
  return net;
}

// Returns the number of requests that failed.
int Serve(const std::string& net_path, const std::string& weights_path, std::span<char*> requests) {
  doppio::MpiSession session(MPI_COMM_WORLD);
  NetSpec net = Shard(doppio::ReadNet(net_path), session);

  // Only what this rank's net names is read from a file.
  std::set<std::string, std::less<>> names;
  for (const OpSpec& op : net.ops) names.insert(op.inputs.begin(), op.inputs.end());
  const doppio::ReadOptions own{
      .wanted = [&](std::string_view name) { return names.contains(name); }};
  doppio::BlobMap weights = doppio::ReadBlobs(weights_path, own);
  std::vector<std::string> tables;
  for (const auto& [name, blob] : weights) {
    if (name.starts_with("table")) tables.push_back(name);
  }
  std::printf("rank %d holds %s\n", session.rank(), doppio::Join(tables).c_str());

  const NetSpec init_net{.ops = {{.type = "CreateCommonWorld", .outputs = {"world"}}}};
  const doppio::Predictor predictor(MakeModel(init_net, std::move(net), std::move(weights)));

  int failures = 0;
  for (const std::string path : requests) {
    doppio::TensorMap outputs;
    try {
      doppio::TensorMap inputs = doppio::ReadTensors(path, own);
      doppio::Tensor& dense = inputs["dense"];
      DOPPIO_CHECK(dense.rank() == 2, "expected a matrix named dense");
      const Range samples = Share(session, dense.dim(0), "samples");
      dense = doppio::Tensor::From<float>(samples.Of(dense.values<float>(), dense.dim(1)),
                                          {samples.size(), dense.dim(1)});
      outputs = predictor.Run(inputs);
    } catch (const doppio::Error& error) {
      // The net ends in a collective, so all ranks come here for the same request.
      std::fprintf(stderr, "rank %d: %s: %s\n", session.rank(), path.c_str(), error.what());
      session.Recover();
      ++failures;
      continue;
    }
    if (session.rank() == 0) {
      doppio::WriteSafetensors(path + ".scores", {{"scores", outputs.at("all_scores")}});
    }
  }
  return failures;
}

}  // namespace

int main(int argc, char** argv) {
  int provided = 0, status = 1;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  try {
    DOPPIO_CHECK(argc > 3, "usage: sharded_dlrm NET WEIGHTS REQUEST...");
    status = Serve(argv[1], argv[2], {argv + 3, argv + argc}) == 0 ? 0 : 1;
  } catch (const doppio::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  MPI_Finalize();
  return status;
}
