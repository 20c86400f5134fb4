#pragma once

#include <memory>
#include <string>
#include <vector>

#include "doppio/detail/file_format.h"
#include "doppio/net_file.h"
#include "doppio/predictor.h"

namespace doppio {

struct TextLocations;

// What a file that can be run holds: a net, a plan, or a predictor that Caffe2 exported as a
// MetaNetDef in a minidb.
struct ModelFile {
  // For a plan, this has only the source, and the external outputs of the plan's nets.
  NetSpec net{};
  std::shared_ptr<const PlanDef> plan{};
  std::shared_ptr<const TextLocations> plan_locations{};  // Its lines, for messages.
  // The other parts of an exported predictor.
  NetSpec init_net{};
  BlobMap weights{};
  std::vector<std::string> inputs{};
  Signature declared{};  // As in Model.
};

DOPPIO_API ModelFile ReadModelFile(const std::string& path);

// The rest of LoadModel, for a file that has been read from `paths.net`.
DOPPIO_API Model LoadModel(ModelFile file, const ModelPaths& paths,
                           const PredictorOptions& options = {});

// As the other MakeModel, with the file's inputs added to those of the options. Throws for a plan.
DOPPIO_API Model MakeModel(ModelFile file, PredictorOptions options = {});

// As Workspace::RunPlan, with the file and the line in errors. Throws unless the file holds a plan.
DOPPIO_API void RunPlan(const ModelFile& file, Workspace& workspace,
                        const RunOptions& options = {});

// `format` is kText or kBinary.
DOPPIO_API void WriteNet(const std::string& path, const NetSpec& net, FileFormat format);

// Writes a net or a plan again as kText or kBinary, with the fields that a NetSpec leaves out too.
DOPPIO_API void ConvertNet(const std::string& from, const std::string& to, FileFormat format);

// A net of fill operators that makes the blobs. Refuses, by name, one that no fill gives exactly.
DOPPIO_API NetSpec MakeInitNet(const BlobMap& blobs);

}  // namespace doppio
