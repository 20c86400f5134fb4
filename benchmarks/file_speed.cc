#include <algorithm>
#include <cmath>

#include "benchmarks/measurement.h"
#include "core/platform/temporary_folder.h"
#include "doppio/model_file.h"
#include "doppio/tensor_file.h"

// How fast files are read and written. `binary` and `text` are Doppio's side of
// peers/file_speed.py: they read the files that Caffe2 has left in the current folder, write their
// own beside them, and print the milliseconds that each job takes. `throughput` times one large
// tensor in each format.

namespace doppio {
namespace {

// What the job returns is freed off the clock, as Caffe2's workspace is.
template <class F>
void Time(const char* name, const F& job) {
  constexpr int kRounds = 5;
  double best = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    decltype(job()) result{};
    best = std::min(best, Microseconds([&] { result = job(); }));
  }
  Say(name, ": ", best / 1000);
}

std::vector<Argument> Minidb(const char* path) {
  return {Argument::String("db", path), Argument::String("db_type", "minidb")};
}

Workspace Load() {
  OpSpec load{.type = "Load", .args = Minidb("caffe2.minidb")};
  load.SetArg(Argument::Int("load_all", 1));
  Workspace workspace;
  workspace.RunOperatorOnce(load);
  return workspace;
}

void TimeNet(const char* kind, const std::string& extension) {
  const std::string theirs = "caffe2" + extension, ours = "doppio" + extension;
  const BlobMap blobs = ReadBlobs("caffe2.minidb");
  const NetSpec net = MakeInitNet(blobs);
  const auto write = [&](const NetSpec& spec) {
    WriteNet(ours, spec, FormatOfPath(ours));
    return true;
  };
  Time(Text(kind, " read").c_str(), [&] { return MakeModel(ReadNet(theirs), {}); });
  Time(Text(kind, " write").c_str(), [&] { return write(net); });
  Time(Text(kind, " export").c_str(), [&] { return write(MakeInitNet(blobs)); });
}

void Binary() {
  Time("minidb read", Load);
  Workspace workspace = Load();
  const OpSpec save{.type = "Save", .inputs = workspace.Blobs(), .args = Minidb("doppio.minidb")};
  Time("minidb write", [&] {
    workspace.RunOperatorOnce(save);
    return true;
  });
  TimeNet("init net", ".pb");
}

void AsText() { TimeNet("text net", ".pbtxt"); }

void Throughput() {
  const platform::TemporaryFolder folder;
  const std::string path = folder.path() + "/file";
  const BlobMap blobs = {{"w", RandomTensor({DType::kFloat, {1 << 13, 1 << 12}}, -1, 1)}};
  const Tensor& tensor = blobs.at("w").tensor();
  const auto report = [&](const char* name, const auto& write, const auto& read) {
    const double kilobytes = static_cast<double>(tensor.bytes().size()) / 1000;
    const double written = kilobytes / Best(1, write);
    Say(name, ": write and flush ", Rounded(written), " GB/s, read ",
        Rounded(kilobytes / Best(1, read)), " GB/s");
  };
  report("safetensors", [&] { WriteSafetensors(path, blobs); }, [&] { ReadBlobs(path); });
  report("npy", [&] { WriteNpy(path, tensor); }, [&] { ReadNpy(path); });
  report("minidb", [&] { WriteMinidb(path, blobs); }, [&] { ReadBlobs(path); });
  report(
      "init net", [&] { WriteNet(path, MakeInitNet(blobs), FileFormat::kBinary); },
      [&] { MakeModel(ReadNet(path), {}); });
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::RunChosen(
      argc, argv,
      {{"binary", doppio::Binary}, {"text", doppio::AsText}, {"throughput", doppio::Throughput}});
}
