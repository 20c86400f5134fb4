#include <google/protobuf/descriptor.pb.h>

#include <string>
#include <vector>

#include "core/base/error_kind.h"
#include "core/io/conversion.h"
#include "core/io/net_syntax.h"
#include "core/loading/convert_file.h"
#include "core/platform/platform.h"
#include "doppio/tensor_file.h"
#include "python/native/arrays.h"
#include "python/native/running.h"

namespace doppio::python {
namespace {

// Returns whether it is a plan, and the message in binary form with all its fields.
nb::tuple ParseNetOrPlan(const io::Input& input, const std::string& source) try {
  const io::Syntax syntax = io::DetectSyntax(input, source);
  NetDef net;
  PlanDef plan;
  auto& message = syntax.is_plan ? static_cast<google::protobuf::Message&>(plan) : net;
  io::ParseMessage(input.View(), source, syntax, message);
  return nb::make_tuple(syntax.is_plan, Bytes(message.SerializePartialAsString()));
} catch (...) {
  RethrowAs(ErrorKind::kInvalidModel);
}

// The format that is named, or else the one that the path's extension stands for.
FileFormat FormatToWrite(const std::string& path, const std::string& name) {
  const FileFormat format = name.empty() ? FormatOfPath(path) : ParseFileFormat(name);
  DOPPIO_CHECK(format != FileFormat::kUnknown, "the name ", Quoted(path),
               " does not tell its format; give one with `format`");
  return format;
}

}  // namespace

void BindFiles(nb::module_& module) {
  module.def("proto_descriptor", [] {
    google::protobuf::FileDescriptorProto file;
    NetDef::descriptor()->file()->CopyTo(&file);
    return Bytes(file.SerializeAsString());
  });
  module.def("parse_net",
             [](const nb::bytes& content) { return ParseNetOrPlan(io::Input(View(content)), ""); });
  module.def("read_net", [](const std::string& path) {
    std::string content;
    WithoutGil([&] { content = platform::ReadWholeFile(path); });
    return ParseNetOrPlan(io::Input(content), path);
  });
  module.def("write_net",
             [](const std::string& path, const nb::bytes& net, const std::string& format) {
               const io::Input input(View(net));
               WithoutGil([&] { io::ConvertNet(input, "", path, FormatToWrite(path, format)); });
             });
  module.def("write_file", [](const std::string& path, const nb::bytes& content) {
    const std::string_view view = View(content);
    WithoutGil([&] { platform::WriteText(path, view); });
  });
  module.def("read_tensors", [](const std::string& path) {
    BlobMap blobs;
    WithoutGil([&] { blobs = ReadAnyTensorFile(path); });
    return ToDict(blobs);
  });
  module.def("write_tensors", [](const std::string& path, const nb::dict& values,
                                 const std::string& format) {
    const BlobMap blobs = ToBlobs(values);
    WithoutGil([&] {
      WriteBlobs(path, blobs, format.empty() ? FileFormat::kUnknown : ParseFileFormat(format));
    });
  });
  // Returns the keys of the metadata that the new format has no place for.
  module.def("convert",
             [](const std::string& from, const std::string& to, const std::string& format) {
               std::vector<std::string> dropped;
               WithoutGil([&] { dropped = ConvertFile(from, to, FormatToWrite(to, format), {}); });
               return dropped;
             });
  module.def("check_not_in_place", &CheckNotInPlace);
}

}  // namespace doppio::python
