#include "doppio/doppio.h"
#include "doppio/tensor_file.h"
#include "doppio/testing/op_tester.h"
#include "tests/scratch_folder.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

std::string Arg(const std::string& name, const std::string& value) {
  return Text(" arg { name: '", name, "' s: '", value, "' } ");
}
std::string Arg(const std::string& name, int value) {
  return Text(" arg { name: '", name, "' i: ", value, " } ");
}

Tensor Numbers(float first) { return Tensor::From<float>({first, 2, 3}, {3}); }

Names NamesIn(const std::string& path) {
  Names names;
  for (const auto& [name, blob] : ReadBlobs(path)) names.push_back(name);
  return names;
}

class CheckpointTest : public ScratchFolder {
 protected:
  CheckpointTest() {
    std::filesystem::create_directory(At("root"));
    ws_.Feed("gpu_0/a", Numbers(1));
    ws_.Feed("b", Numbers(7));
  }

  Workspace Fresh(bool allow_outside_root = false) const {
    return Workspace({.root_folder = Path("root"), .allow_outside_root = allow_outside_root});
  }
  static void Run(Workspace& workspace, const char* type, const std::string& fields) {
    workspace.RunNetOnce(ParseNet(Text("op { type: '", type, "' ", fields, " }")));
  }
  void Save(const std::string& fields) { Run(ws_, "Save", "input: ['gpu_0/a', 'b']" + fields); }
  Workspace Load(const std::string& fields) const {
    Workspace workspace = Fresh();
    Run(workspace, "Load", fields);
    return workspace;
  }
  // The number of records whose key starts so.
  int Chunks(const char* file, const std::string& key) const {
    int count = 0;
    while (Read(file).find(Text(key, "#%", count)) != std::string::npos) ++count;
    return count;
  }

  Workspace ws_ = Fresh();
};

TEST_F(CheckpointTest, LoadsWhatItSavedInEitherFormat) {
  for (const char* type : {"minidb", "safetensors"}) {
    const std::string db = Arg("db", "größe") + Arg("db_type", type);
    Save(db);
    EXPECT_EQ(Read("root/größe")[8] == '{', type == std::string("safetensors"));
    const Workspace one = Load("output: 'b'" + db);
    EXPECT_EQ(one.Blobs(), Names{"b"});
    ExpectNear(one.Fetch("b"), Numbers(7));
    ExpectNear(Load(db + Arg("load_all", 1)).Fetch("gpu_0/a"), Numbers(1));
  }
}

TEST_F(CheckpointTest, KeepsStringBlobsInAMinidb) {
  ws_.CreateBlob("b").Emplace<std::string>("text");
  Save(Arg("db", "f.minidb"));
  EXPECT_EQ(Load("output: 'b'" + Arg("db", "f.minidb")).GetBlob("b").Get<std::string>(), "text");
}

TEST_F(CheckpointTest, RenamesBlobs) {
  Save(Arg("db", "stripped") + Arg("strip_prefix", "/"));
  EXPECT_EQ(NamesIn(Path("root/stripped")), (Names{"a", "b"}));
  Save(Arg("db", "f") + "arg { name: 'blob_name_overrides' strings: ['s/x', 'y'] }");
  EXPECT_EQ(Load(Arg("db", "f") + Arg("load_all", 1) + Arg("strip_prefix", "/") +
                 Arg("add_prefix", "new_"))
                .Blobs(),
            (Names{"new_x", "new_y"}));
  ExpectNear(Load("output: 'z'" + Arg("db", "f") + Arg("source_blob_names", "y")).Fetch("z"),
             Numbers(7));
  ExpectThrows(
      [&] { Save(Arg("db", "f") + "arg { name: 'blob_name_overrides' strings: ['x', 'x'] }"); },
      "two blobs would be saved as \"x\"");
}

TEST_F(CheckpointTest, AMissingBlobIsAnErrorUnlessAllowed) {
  Save(Arg("db", "f"));
  const std::string fields = "output: ['b', 'gpu_0/aa', 'never']" + Arg("db", "f");
  ExpectThrows([&] { Load(fields); }, "no blob \"gpu_0/aa\" in f; did you mean \"gpu_0/a\"?");
  Workspace workspace = Fresh();
  workspace.Feed("gpu_0/aa", Numbers(5));
  Run(workspace, "Load", fields + Arg("allow_incomplete", 1));
  ExpectNear(workspace.Fetch("b"), Numbers(7));
  ExpectNear(workspace.Fetch("gpu_0/aa"), Numbers(5));
}

TEST_F(CheckpointTest, LoadsFromSeveralFilesThatShareNoBlob) {
  Run(ws_, "Save", "input: 'b'" + Arg("db", "one.minidb"));
  Run(ws_, "Save", "input: 'gpu_0/a'" + Arg("db", "two"));
  const std::string all = Arg("load_all", 1) + "arg { name: 'dbs' strings: 'one.minidb' strings: ";
  EXPECT_EQ(Load(all + "'two' }").Blobs(), (Names{"b", "gpu_0/a"}));
  ExpectThrows([&] { Load(all + "'one.minidb' }"); }, "more than one stored blob is named \"b\"");
}

TEST_F(CheckpointTest, LoadAllFeedsTheRestOfItsNetAndAnInitNet) {
  Save(Arg("db", "f"));
  const std::string load = "op { type: 'Load'" + Arg("db", "f") + Arg("load_all", 1) + "}";
  const std::string save = "op { type: 'Save' input: 'b'" + Arg("db", "copy") + "}";
  Fresh().RunNetOnce(ParseNet(load + save));
  ExpectNear(ReadTensors(Path("root/copy")).at("b"), Numbers(7));
  const Model model = MakeModel(ParseNet(load), ParseNet(save), {}, {.workspace = ws_.options()});
  EXPECT_EQ(model.weights.size(), 2U);
}

TEST_F(CheckpointTest, MapsFilesOnRequest) {
  Save(Arg("db", "f"));
  std::string damaged = Read("root/f");
  damaged.back() ^= 1;
  Write("root/f", damaged);
  const std::string fields = Arg("db", "f") + Arg("load_all", 1);
  ExpectThrows([&] { Load(fields); }, "checksum");
  Workspace mapping({.root_folder = Path("root"), .map_files = true});
  Run(mapping, "Load", fields);
  ExpectNear(mapping.Fetch("b"), Numbers(7));
  EXPECT_FALSE(mapping.Fetch("b").exclusive());
}

TEST_F(CheckpointTest, ChunksAndRoundsAsAsked) {
  const std::string db = Arg("db", "f.db");
  Save(db + Arg("chunk_size", 2));
  EXPECT_EQ(Chunks("root/f.db", "b"), 2);
  Save(db + Arg("chunk_size", 0));
  EXPECT_EQ(Chunks("root/f.db", "b"), 1);

  // options { blob_name_regex: "gpu.*" chunk_size: 1 float_format: FLOAT_BFLOAT16 }
  const std::string options = Arg("options", R"(\n\013\n\005gpu.*\020\001\030\002)");
  constexpr float kTie = 1 + 0x1p-8F;
  ws_.Feed("gpu_0/a", Tensor::From<float>({kTie, -kTie, kNan}, {3}));
  ws_.Feed("b", Numbers(kTie));
  Save(db + options);
  EXPECT_EQ(Chunks("root/f.db", "gpu_0/a"), 3);
  const TensorMap saved = ReadTensors(Path("root/f.db"));
  ExpectNear(saved.at("gpu_0/a"), Tensor::From<float>({1 + 0x1p-7F, -1 - 0x1p-7F, kNan}, {3}));
  ExpectNear(saved.at("b"), Numbers(kTie));
  ExpectThrows([&] { Save(Arg("db", "f") + options); }, "bfloat16 only with db_type minidb");
  ExpectThrows([&] { Save(db + Arg("options", R"(\n\003\n\001[)")); }, "blob_name_regex");
}

TEST_F(CheckpointTest, AFailedSaveLeavesTheOldFileAndNothingElse) {
  Save(Arg("db", "f.minidb"));
  const std::string old = Read("root/f.minidb");
  ws_.CreateBlob("gpu_0/a").Emplace<int>(1);
  ExpectThrows([&] { Save(Arg("db", "f.minidb")); }, "\"gpu_0/a\"");
  EXPECT_EQ(Read("root/f.minidb"), old);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(At("root")), {}), 1);
}

TEST_F(CheckpointTest, SavesEveryFewIterationsUnderTheirNumbers) {
  const auto checkpoint = [&](const char* pattern) {
    Run(ws_, "Checkpoint", "input: ['i', 'b']" + Arg("db", pattern) + Arg("every", 5));
  };
  for (const int64_t iteration : {9, 10}) {
    ws_.Feed("i", Tensor::From<int64_t>({iteration}, {1}));
    checkpoint("at%%_%04lld.db");
  }
  EXPECT_FALSE(Exists("root/at%_0009.db"));
  EXPECT_EQ(NamesIn(Path("root/at%_0010.db")), (Names{"b", "i"}));
  for (const char* pattern : {"%s", "%d%d", "%", "%5", "%999d"}) {
    ExpectThrows([&] { checkpoint(pattern); }, "one pattern such as %d");
  }
}

TEST_F(CheckpointTest, TellsWhetherAFileExists) {
  const auto exists = [&](const char* name) {
    Run(ws_, "DBExists", "output: 'e'" + Arg("db_name", name) + Arg("db_type", "minidb"));
    return ws_.Fetch("e").values<bool>()[0];
  };
  Save(Arg("db", "f"));
  EXPECT_TRUE(exists("f"));
  EXPECT_FALSE(exists("missing/f"));
  ExpectThrows([&] { exists("../f"); }, "outside the root folder");
}

TEST_F(CheckpointTest, StaysInTheRootFolderUnlessAllowed) {
  Save(Arg("db", "/slash"));
  EXPECT_TRUE(Exists("root/slash"));
  Save(Arg("db", Path("root/absolute")) + Arg("absolute_path", 1));
  EXPECT_TRUE(Exists("root/absolute"));

  Write("root2/f", Read("root/slash"));
  for (const std::string& db :
       {Arg("db", "../root2/f"), Arg("db", Path("root2/f")) + Arg("absolute_path", 1)}) {
    ExpectThrows([&] { Save(db); }, "outside the root folder");
    ExpectThrows([&] { Load("output: 'b'" + db); }, "outside the root folder");
    Workspace trusting = Fresh(true);
    Run(trusting, "Load", "output: 'b'" + db);
    ExpectNear(trusting.Fetch("b"), Numbers(7));
  }
}

TEST_F(CheckpointTest, LinksDoNotLeadOutOfTheRootFolder) {
  std::error_code error;
  std::filesystem::create_directory_symlink(At(""), At("root/up"), error);
  if (error || !std::filesystem::is_symlink(At("root/up"))) GTEST_SKIP() << "no symbolic links";
  std::filesystem::create_symlink(At("f"), At("root/dangling"));
  for (const char* db : {"up/f", "dangling", "missing/../up/f"}) {
    ExpectThrows([&] { Save(Arg("db", db)); }, "outside the root folder");
  }
  EXPECT_FALSE(Exists("f"));
  Save(Arg("db", "up/root/back"));
  EXPECT_TRUE(Exists("root/back"));
}

TEST_F(CheckpointTest, RefusesWhatItDoesNotSupport) {
  ExpectThrows([&] { Save(Arg("db", "f") + Arg("db_type", "leveldb")); }, "but is \"leveldb\"");
  ExpectThrows([&] { Run(ws_, "Load", "input: 'b' output: 'c'"); }, "readers are not supported");
  ExpectThrows([&] { Load("output: 'b'"); }, "must name a file");
}

}  // namespace
}  // namespace doppio
