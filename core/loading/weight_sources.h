#pragma once

#include <map>
#include <string>

#include "core/loading/net_uses.h"

namespace doppio::loading {

// Where each of a model's weights comes from: a file, or an operator of an init net.
class WeightSources {
 public:
  // `file` is empty for a weight that the caller passes in memory.
  void AddGiven(const std::string& name, const std::string& file);
  // Null if the weight is not a given one.
  const std::string* FileOf(const std::string& name) const;

  // Follows the blobs that an init net makes. It cannot replace given ones.
  void Trace(const NetSpec& init_net);

  // Throws InvalidModel if a needed weight is the init net's, where the given ones were surely
  // meant to have it: it stems from a random fill, or an unused one has its name but for case or
  // scope.
  void CheckComplete(const NameSet& needed) const;

  // For Model::weight_sources.
  std::map<std::string, std::string, std::less<>> Describe() const;

 private:
  struct Made {
    std::string type;           // Of the operator that wrote it last.
    std::string random_fill{};  // The blob of a random fill that it is, or derives from.
    bool derived = false;       // From a given weight.
  };

  std::map<std::string, std::string, std::less<>> given_;
  std::map<std::string, Made, std::less<>> made_;
  NameSet read_by_init_;
};

}  // namespace doppio::loading
