#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "core/loading/net_uses.h"
#include "doppio/workspace.h"

namespace doppio::loading {

// Throws InvalidModel for a weight whose shape is not that of the init net's fill of its name.
void CheckShapesOfFills(const NetSpec& init_net, const BlobMap& weights);

// Runs the init net, and adds the blobs that it makes to `weights`. A weight that the init net
// reads before it writes it is its input, which it may change. Any other stands in for all its
// writes.
void RunInitNet(NetSpec init_net, BlobMap& weights, const WorkspaceOptions& options);

// The order in which the init net last writes each blob.
using WriteOrder = std::map<std::string, size_t, std::less<>>;
WriteOrder OrderOfWrites(const NetSpec& init_net);

// The blobs among `weights` that only stand in for inputs, as Caffe2's exporters write them. `made`
// lists those that the init net wrote.
std::vector<std::string> FindPlaceholders(const NetSpec& net, const BlobMap& weights,
                                          const WriteOrder& made);

}  // namespace doppio::loading
