#pragma once

#include <string>
#include <string_view>

#include "core/io/paths.h"
#include "doppio/detail/file_format.h"
#include "doppio/operator.h"

namespace doppio {

// The arguments that say how to find a checkpoint.
struct DbLocation {
  std::string db_type{};
  bool absolute_path = false;

  // kUnknown if no type is given.
  FileFormat Format() const {
    if (db_type == "minidb" || db_type == "MiniDB") return FileFormat::kMinidb;
    if (db_type == "safetensors") return FileFormat::kSafetensors;
    DOPPIO_CHECK(db_type.empty(), "db_type must be minidb or safetensors, but is ",
                 Quoted(db_type));
    return FileFormat::kUnknown;
  }

  std::string Resolve(const OpContext& ctx, const std::string& db) const {
    return io::ResolvePath(ctx.workspace().options(), db, absolute_path);
  }
};

template <class Op>
void DeclareDbLocation(const Declaration<Op>& op) {
  op.Arg("db_type", &DbLocation::db_type,
         "minidb or safetensors. Reading goes by the content. Without it, writing goes by the "
         "name's extension, and a name that has none gets safetensors.")
      .Arg("absolute_path", &DbLocation::absolute_path,
           "Takes the path as it is, not from the workspace's root folder. It must still lie in "
           "that folder, unless the host allows otherwise.")
      .Traits(kSideEffects);
}

// What follows the first occurrence of `prefix`, or all of the name if there is none.
inline std::string_view StripPrefix(std::string_view name, std::string_view prefix) {
  const size_t found = name.find(prefix);
  return found == std::string_view::npos ? name : name.substr(found + prefix.size());
}

}  // namespace doppio
