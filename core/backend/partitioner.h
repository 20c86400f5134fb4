#pragma once

#include <string>
#include <vector>

#include "doppio/backend.h"

// What the core asks of passes/partitioner.cc and passes/offload.cc.

namespace doppio {

// Which operators of a graph go to a backend.
struct Partitioning {
  struct Place {
    int partition = -1;
    std::string why_it_stays;
  };

  std::vector<Place> places;                   // By node id.
  std::vector<std::vector<Node*>> partitions;  // The nodes of each, in order.
  std::vector<Node*> order;  // One in which the nodes can run, with each partition's together.
};

// Throws for an unknown backend, or for an entry of keep_back that fits nothing.
void CheckOffloadOptions(const OffloadOptions& options, const NetSpec& net);

// Folds constants, drops unused operators, and groups those that the backend supports into as few
// partitions as can be without a cycle.
Partitioning Partition(Graph& graph, const OffloadOptions& options, ThreadPool& pool);

// Replaces each partition with an Onnxifi operator, numbered from `first_number`. Returns how many
// there are. Rewrite then compiles them.
int Offload(Graph& graph, const OffloadOptions& options, ThreadPool& pool, int first_number = 0);

}  // namespace doppio
