#include <google/protobuf/unknown_field_set.h>

#include "core/cpu/float_mode.h"
#include "core/io/conversion.h"
#include "core/io/file.h"
#include "core/io/net_syntax.h"
#include "core/platform/platform.h"
#include "doppio/model_file.h"

namespace doppio {
namespace {

namespace pb = google::protobuf;

// Renames obsolete fields, and refuses what `format` would lose.
void Prepare(pb::Message& message, FileFormat format) {
  if (message.GetDescriptor() == DeviceOption::descriptor()) {
    auto& device = static_cast<DeviceOption&>(message);
    if (device.has_cuda_gpu_id()) device.set_device_id(device.cuda_gpu_id());
    device.clear_cuda_gpu_id();
  }
  const pb::Reflection& reflection = *message.GetReflection();
  const pb::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
  DOPPIO_CHECK(format == FileFormat::kBinary || unknown.empty(), "text cannot hold field ",
               unknown.field(0).number(), " of ", message.GetDescriptor()->name(),
               ", which has no known name");
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      Prepare(*reflection.MutableMessage(&message, field), format);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      Prepare(*reflection.MutableRepeatedMessage(&message, field, i), format);
    }
  }
}

std::string Serialize(pb::Message& message, FileFormat format) {
  const cpu::FloatMode mode;
  DOPPIO_CHECK(format == FileFormat::kText || format == FileFormat::kBinary,
               "a net can be written only as text or binary");
  Prepare(message, format);
  io::CheckNetBytes(message.ByteSizeLong());
  if (format == FileFormat::kBinary) return message.SerializeAsString();
  std::string text;
  DOPPIO_CHECK(pb::TextFormat::PrintToString(message, &text), "cannot print the net as text");
  io::CheckNetBytes(text.size());
  return text;
}

void WriteMessage(const std::string& path, pb::Message& message, FileFormat format) {
  platform::WriteText(path, io::Within(path, [&] { return Serialize(message, format); }));
}

}  // namespace

void WriteNet(const std::string& path, const NetSpec& net, FileFormat format) {
  const cpu::FloatMode float_mode;
  if (format == FileFormat::kBinary) return io::WriteBinaryNet(path, net);
  NetDef def = ToProto(net);
  WriteMessage(path, def, format);
}

void io::ConvertNet(const Input& input, const std::string& source, const std::string& to,
                    FileFormat format) {
  const Syntax syntax = DetectSyntax(input, source);
  PlanDef plan;
  NetDef net;
  pb::Message& message = syntax.is_plan ? static_cast<pb::Message&>(plan) : net;
  ParseMessage(input.String(), source, syntax, message);
  WriteMessage(to, message, format);
}

void ConvertNet(const std::string& from, const std::string& to, FileFormat format) {
  const cpu::FloatMode float_mode;
  platform::WriteAllOrNone([&] {
    io::ParseFile(from, [&](const io::Input& input) {
      io::ConvertNet(input, from, to, format);
      return true;
    });
  });
}

}  // namespace doppio
