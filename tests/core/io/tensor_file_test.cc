#include "doppio/tensor_file.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>

#include "core/tensor/vocabulary.h"
#include "doppio/detail/compare.h"
#include "doppio/detail/simd.h"
#include "doppio/proto/doppio.pb.h"
#include "doppio/testing/op_tester.h"
#include "tests/scratch_folder.h"

namespace doppio {
namespace {

using namespace std::string_literals;
using TensorFileTest = ScratchFolder;

void ExpectSame(const BlobMap& got, const BlobMap& expected) {
  for (const auto& [blob, message] : Compare(got, expected))
    ADD_FAILURE() << blob << ": " << message;
}

BlobMap NumericBlobs() {
  BlobMap blobs;
  for (const DType dtype : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kInt8,
                            DType::kInt16, DType::kInt32, DType::kInt64}) {
    blobs[ToString(dtype)] = RandomTensor({dtype, {3, 5}}, -128, 127);
  }
  blobs["uint8"] = Tensor::From<uint8_t>({0, 255, 7}, {3});
  blobs["uint16"] = Tensor::From<uint16_t>({0, 65535}, {2});
  blobs["bool"] = Tensor::From<bool>({true, false}, {2});
  blobs["limits/größe"] = Tensor::From<int64_t>({INT64_MIN, INT64_MAX}, {2});
  blobs["scalar"] = Tensor::From<float>({kNan}, {});
  blobs["empty"] = Tensor(DType::kFloat, {0, 4});
  return blobs;
}

Tensor PerChannel() {
  return Tensor::From<int8_t>({1, -2}, {1, 2}, Quantization::PerChannel({0.1F, 3e-9F}, {0, -5}, 1));
}

template <class T>
std::string BytesOf(T value) {
  std::string bytes(sizeof value, 0);
  std::memcpy(bytes.data(), &value, sizeof value);
  return bytes;
}

std::string Safetensors(const std::string& header, const std::string& data) {
  return BytesOf(uint64_t{header.size()}) + header + data;
}

std::string Npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\x01\0"s + BytesOf(static_cast<uint16_t>(header.size())) + header + data;
}

std::string Record(const std::string& key, const std::string& blob_proto) {
  BlobProto blob;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(blob_proto, &blob));
  const std::string value = blob.SerializeAsString();
  return BytesOf(static_cast<uint32_t>(key.size())) + BytesOf(static_cast<uint32_t>(value.size())) +
         key + value;
}

std::string TensorRecord(const std::string& tensor_proto, const std::string& key = "t#%0") {
  return Record(key, "type: 'Tensor' tensor { " + tensor_proto + " }");
}

TEST_F(TensorFileTest, SafetensorsKeepsEveryTypeReadOrMapped) {
  BlobMap blobs = NumericBlobs();
  blobs["channels"] = PerChannel();
  blobs["quantized"] = Tensor::From<uint8_t>({9}, {1}, Quantization::PerTensor(0.3F, 128));
  blobs["rows"] = RandomTensor({DType::kUint8, {16, 12}, {}, RowFormat::k4Bit}, 0, 255);
  WriteSafetensors(Path("f"), blobs);
  for (const bool map : {false, true}) {
    const BlobMap read = ReadBlobs(Path("f"), {.map = map});
    ExpectSame(read, blobs);
    const Tensor& rows = read.at("rows").tensor();
    EXPECT_EQ(rows.type().row_format, RowFormat::k4Bit);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(rows.bytes().data()) % 64, 0U);
    EXPECT_EQ(rows.exclusive(), !map);
  }
  WriteSafetensors(Path("none"), {});
  EXPECT_TRUE(ReadBlobs(Path("none")).empty());
}

TEST_F(TensorFileTest, MappedTensorsOutliveTheirFileAndNeverChangeIt) {
  WriteSafetensors(Path("f"), {{"w", Tensor::From<float>({1, 2}, {2})}});
  const Tensor mapped = ReadTensors(Path("f"), {.map = true}).at("w");
  Tensor changed = mapped;
  changed.mutable_values<float>()[0] = 5;
  if (!ReplacesMappedFile([&] { WriteSafetensors(Path("f"), {{"w", changed}}); })) GTEST_SKIP();
  ExpectNear(mapped, Tensor::From<float>({1, 2}, {2}));
  ExpectNear(ReadTensors(Path("f")).at("w"), Tensor::From<float>({5, 2}, {2}));
}

TEST_F(TensorFileTest, ChecksumsCoverValuesAndTypes) {
  WriteSafetensors(Path("f"), {{"w", Tensor::From<float>({1, 2}, {2})}});
  std::string values = Read("f"), type = values;
  values.back() ^= 1;
  type.replace(type.find("F32"), 3, "I32");
  for (const std::string& damaged : {values, type}) {
    ExpectThrows([&] { ReadBlobs(Write("g", damaged)); }, "\"w\": it does not match its checksum");
  }
  EXPECT_EQ(ReadBlobs(Write("g", values), {.map = true}).size(), 1U);
}

TEST_F(TensorFileTest, ReadsSafetensorsFromOtherWriters) {
  Write("f", Safetensors(R"({"b": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]},
      "odd": {"dtype": "I16", "shape": [], "data_offsets": [1, 3]},
      "h": {"dtype": "BF16", "shape": [1], "data_offsets": [3, 5]}, "__metadata__": {"a": "b"}})",
                         "\x07\x01\x02\xc0\x3f"));
  for (const bool map : {false, true}) {
    ExpectSame(ReadBlobs(Path("f"), {.map = map}), {{"b", Tensor::From<bool>({true}, {1})},
                                                    {"odd", Tensor::From<int16_t>({0x201}, {})},
                                                    {"h", Tensor::From<float>({1.5}, {1})}});
  }
}

TEST_F(TensorFileTest, RefusesSafetensorsHeadersThatDoNotFit) {
  const auto expect = [](const std::string& shape, const std::string& offsets,
                         const char* message) {
    const std::string header =
        R"({"t": {"dtype": "U8", "shape": )" + shape + R"(, "data_offsets": )" + offsets + "}}";
    ExpectThrows([&] { ParseSafetensors(Safetensors(header, "abcd")); }, message);
  };
  expect("[1000000000000]", "[0, 4]", "takes 1000000000000 bytes, but has 4");
  expect("[4294967296, 4294967296]", "[0, 4]", "overflow");
  expect("[-4]", "[0, 4]", "but got -4");
  expect("[4.5]", "[0, 4]", "expected an integer");
  expect("[8]", "[0, 8]", "truncated");
  expect("[2]", "[2, 4]", "should start at 0");
  expect("[2]", "[0, 2]", "2 bytes follow");
  expect("[2", "[0, 2]", "not valid JSON");
  ExpectThrows([] { ParseSafetensors(BytesOf(uint64_t{1} << 31) + "{}"); }, "past the limit");
}

TEST_F(TensorFileTest, NpyKeepsEveryType) {
  for (const auto& [name, blob] : NumericBlobs()) {
    WriteNpy(Path("f"), blob.tensor());
    ExpectNear(ReadNpy(Path("f")), blob.tensor());
  }
}

TEST_F(TensorFileTest, ReadsNpyInFortranOrderAndBigEndian) {
  const Shape shape = {21, 3, 40};
  std::string data;
  std::vector<int16_t> expected(static_cast<size_t>(shape.size()));
  for (int i = 0; i < shape.size(); ++i) {
    data += {static_cast<char>(i >> 8), static_cast<char>(i)};
    expected[(i % 21 * 3 + i / 21 % 3) * 40 + i / 63] = static_cast<int16_t>(i);
  }
  ExpectNear(
      ParseNpy(Npy("{'descr': '>i2', 'fortran_order': True, 'shape': (21L, 3L, 40L)}", data)),
      MakeTensor<int16_t>(shape, expected));
}

TEST_F(TensorFileTest, RefusesNpyThatItCannotRead) {
  const auto expect = [](const std::string& descr, const std::string& shape, const char* message) {
    const std::string header = "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape;
    ExpectThrows([&] { ParseNpy(Npy(header, "abcd")); }, message);
  };
  expect("'|O'", "(1,)}", "\"O\" is not supported");
  expect("[('a', '<f4')]", "(1,)}", "is not supported");
  expect("'<f4'", "(1000000000000,)}", "truncated");
  expect("'<f4'", "(-1,)}", "negative");
  expect("'<f4'", "(1,", "not a tuple");
}

TEST_F(TensorFileTest, MinidbKeepsEveryTypeInChunksOfAnySize) {
  BlobMap blobs = NumericBlobs();
  blobs["strings"] = MakeTensor<std::string>({3}, {"", "a\0b"s, "größe"});
  blobs["string"].Emplace<std::string>("text");
  blobs["q8"] = Tensor::From<uint8_t>({0, 255}, {2}, Quantization::PerTensor(0.3F, 128));
  blobs["q32"] = Tensor::From<int32_t>({INT32_MIN}, {1}, Quantization::PerTensor(1e-4F, 0));
  for (const int64_t size : {int64_t{1}, int64_t{4}, MinidbLayout::kOneChunk}) {
    WriteMinidb(Path("f"), blobs, [&](const std::string&) { return MinidbLayout{size}; });
    ExpectSame(ReadBlobs(Path("f")), blobs);
  }
}

// Protobuf is the reference, for runs of numbers of every length among shorter ones.
TEST_F(TensorFileTest, MinidbAgreesWithProtobufOnIntegersOfEveryLength) {
  for (const std::string& target : SimdTargets()) {
    UseSimdTarget(target);
    for (int bits = 6; bits <= 32; ++bits) {
      const double bound = std::ldexp(1, bits);
      Tensor tensor =
          RandomTensor({DType::kInt32, {1200 + bits}}, bits == 32 ? -bound : 0, bound, bits);
      const std::span<int32_t> values = tensor.mutable_values<int32_t>();
      for (size_t i = 0; i < values.size(); i += 3) values[i] >>= i % bits;
      values[1100] = -1;
      WriteMinidb(Path("f"), {{"t", tensor}});
      BlobProto blob;
      ASSERT_TRUE(blob.ParseFromString(Read("f").substr(8 + std::strlen("t#%0"))));
      EXPECT_TRUE(std::ranges::equal(blob.tensor().int32_data(), values)) << target << bits;
      EXPECT_EQ(Read("f").size(), 8 + std::strlen("t#%0") + blob.ByteSizeLong());
      ExpectSame(ReadBlobs(Path("f")), {{"t", tensor}});
    }
  }
  UseSimdTarget("");
}

TEST_F(TensorFileTest, ReadsNpyUnderAnyName) {
  WriteNpy(Path("f.bin"), Tensor::From<float>({1, 2}, {2}));
  ExpectSame(ReadAnyTensorFile(Path("f.bin")), {{"array", Tensor::From<float>({1, 2}, {2})}});
}

TEST_F(TensorFileTest, ReadsMinidbAsCaffe2WritesIt) {
  const std::string file =
      TensorRecord("dims: 3 data_type: INT8 int32_data: -128 segment { begin: 2 end: 3 }", "t#%1") +
      TensorRecord("data_type: FLOAT16 int32_data: 49152", "half#%0") +
      TensorRecord("dims: 3 data_type: INT8 int32_data: [1, -2] segment { begin: 0 end: 2 }") +
      TensorRecord("dims: 0 data_type: UNDEFINED", "unset#%0") +
      Record("lock", "type: 'std::unique_ptr<std::mutex>'") +
      TensorRecord("dims: 1 data_type: FLOAT data_format: 1 raw_data: '\\300?'", "bf#%0");
  ExpectSame(ParseMinidb(file), {{"t", Tensor::From<int8_t>({1, -2, -128}, {3})},
                                 {"half", Tensor::From<Half>({ToHalf(-2)}, {})},
                                 {"bf", Tensor::From<float>({1.5}, {1})}});
}

TEST_F(TensorFileTest, RefusesMinidbRecordsThatDoNotFit) {
  const auto expect = [](const std::string& file, const char* message) {
    ExpectThrows([&] { ParseMinidb(file); }, message);
  };
  const std::string first =
      TensorRecord("dims: 2 data_type: FLOAT float_data: 1 segment { begin: 0 end: 1 }");
  expect(first, "\"t\": the chunk with elements 1 to 2 of float[2] is missing");
  expect(first + first, "more than one chunk has element 0");
  expect(first + "\x05\0"s, "record 1 at offset");
  expect(first + TensorRecord("dims: 2 data_type: INT32"), "another of int32[2]");
  expect(TensorRecord("dims: 1000000000000 data_type: FLOAT"), "cannot hold elements");
  expect(TensorRecord("dims: 1 data_type: FLOAT float_data: [1, 2]"),
         "should hold 1 elements but has 2");
  expect(TensorRecord("dims: 2 data_type: INT64 int64_data: 1"),
         "should hold 2 elements but has 1");
  expect(TensorRecord("data_type: UINT8 int32_data: 256"), "256 does not fit");
  expect(TensorRecord("data_type: FLOAT raw_data: 'abcd'"), "cannot have raw_data");
  expect(TensorRecord("float_data: 1"), "no known data_type");
  expect(first + Record("t", "type: 'std::string'"), "of different kinds");
  std::string mistyped = TensorRecord("dims: 3 data_type: INT32 int32_data: [0, 0, 0]");
  mistyped[mistyped.size() - 5] = '\x25';  // The same field, as one 32-bit number.
  expect(mistyped, "field 4 of a tensor has the wrong type");
  expect(Record("i",
                "type: 'std::unique_ptr<caffe2::IndexBase>' content: '9' "
                "tensor { dims: 0 data_type: INT32 }"),
         "and then 0 or 1");
}

TEST_F(TensorFileTest, ATypeThatCannotBeReadDoesNotBlockTheOthers) {
  const BlobMap tensors = ParseSafetensors(Safetensors(
      R"({"a": {"dtype": "U64", "shape": [1], "data_offsets": [0, 8]},
          "b": {"dtype": "U8", "shape": [], "data_offsets": [8, 9]}})",
      "12345678\x09"));
  ExpectNear(tensors.at("b").tensor(), Tensor::From<uint8_t>({9}, {}));
  ExpectThrows([&] { WriteSafetensors(Path("f"), tensors); },
               "\"a\", which is a tensor of \"U64\"");
  const BlobMap blobs = ParseMinidb(Record("queue", "type: 'BlobsQueue'"));
  EXPECT_EQ(blobs.at("queue").Describe(), "a \"BlobsQueue\", which Doppio cannot read");
}

TEST_F(TensorFileTest, AMinidbMayEndInALineEnd) {
  const std::string file = TensorRecord("data_type: FLOAT float_data: 1");
  for (const char* end : {"\n", "\r\n"}) ExpectSame(ParseMinidb(file + end), ParseMinidb(file));
}

TEST_F(TensorFileTest, MinidbKeepsRowFormatsAndIndexes) {
  const Tensor words = MakeTensor<std::string>({2}, {"b", "a"});
  BlobMap blobs = {{"rows", RandomTensor({DType::kUint8, {3, 12}, {}, RowFormat::k4Bit}, 0, 255)}};
  blobs["index"].Emplace<Vocabulary>(DType::kString, 7).Load(words);
  blobs["index"].Get<Vocabulary>().Freeze();
  WriteMinidb(Path("f"), blobs, [](const std::string&) { return MinidbLayout{5}; });
  ExpectSame(ReadBlobs(Path("f")), blobs);
  blobs = ReadBlobs(Path("f"));
  EXPECT_EQ(blobs.at("rows").tensor().type().row_format, RowFormat::k4Bit);
  const auto& index = blobs.at("index").Get<Vocabulary>();
  ExpectNear(index.Keys(), words);
  EXPECT_TRUE(index.frozen());
  EXPECT_EQ(index.max_elements(), 7);
}

// The sizes are past those of the read buffer and of a slice.
TEST_F(TensorFileTest, ReadsLargeTensorsFromFiles) {
  BlobMap blobs = {{"floats", RandomTensor({DType::kFloat, {70'001}}, -1, 1)},
                   {"ints", RandomTensor({DType::kInt32, {90'001}}, -1e3, 1e6)}};
  WriteSafetensors(Path("s"), blobs);
  ExpectSame(ReadBlobs(Path("s")), blobs);
  blobs["text"] = MakeTensor<std::string>({2}, {std::string(200'000, 'a') + "z", "b"});
  WriteMinidb(Path("m"), blobs);
  ExpectSame(ReadBlobs(Path("m")), blobs);
}

#ifndef _WIN32  // Windows lets nobody write to a file that is being read.
TEST_F(TensorFileTest, AFileThatIsOverwrittenWhileItIsReadIsAnError) {
  const BlobMap blobs = {{"w", RandomTensor({DType::kFloat, {100'000}}, 0, 1)}};
  for (const char* name : {"f.safetensors", "f.minidb"}) {
    for (const bool same_size : {false, true}) {
      WriteBlobs(Path(name), blobs);
      std::filesystem::last_write_time(
          At(name), std::filesystem::last_write_time(At(name)) - std::chrono::hours(1));
      const auto overwrite = [&](std::string_view) {
        Write(name, same_size ? Read(name) : "");
        return true;
      };
      ExpectThrows([&] { ReadBlobs(Path(name), {.wanted = overwrite}); }, "changed meanwhile");
    }
  }
}
#endif

TEST_F(TensorFileTest, TheExtensionMustBeOneForTensors) {
  for (const char* name : {"a.npz", "a.pbtxt", "a.PT"}) {
    ExpectThrows([&] { WriteBlobs(Path(name), {}); }, "tensors cannot be written as");
  }
  for (const char* name : {"/dev/stdout", "a.npz/b", "ranks.3", "step.%d"}) {
    EXPECT_EQ(TensorFormatOfPath(name), FileFormat::kSafetensors) << name;
  }
}

TEST_F(TensorFileTest, NoticesEveryTruncation) {
  const BlobMap blobs = {{"w", RandomTensor({DType::kFloat, {5}}, 0, 1)}};
  WriteSafetensors(Path("s"), blobs);
  WriteMinidb(Path("m"), {{"v", blobs.at("w")}, {"w", blobs.at("w")}},
              [](const std::string&) { return MinidbLayout{2}; });
  WriteNpy(Path("n"), blobs.at("w").tensor());
  const auto cut = [](const std::string& whole, auto parse) {
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THROW(parse(whole.substr(0, size)), Error) << size;
    }
  };
  cut(Read("s"), ParseSafetensors);
  cut(Read("m"), ParseMinidb);
  cut(Read("n"), ParseNpy);
}

TEST_F(TensorFileTest, SaysWhatAWrongFileIs) {
  const auto expect = [&](std::string_view content, const char* message) {
    ExpectThrows([&] { ReadBlobs(Write("f", content)); }, message);
  };
  expect("", "f: the file is empty");
  expect("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
  expect("PK\x03\x04....", "zip archive");
  expect(Npy("{}", ""), "--input=NAME=");
  expect(std::string(600, 'x'), "neither a safetensors file nor a minidb");
}

TEST_F(TensorFileTest, RefusesByNameWhatAFormatCannotHoldAndKeepsTheOldFile) {
  const auto expect = [&](const char* file, const std::string& name, const Tensor& tensor) {
    ExpectThrows([&] { WriteBlobs(Write(file, "old"), {{name, tensor}}); }, Quoted(name));
    EXPECT_EQ(Read(file), "old");
  };
  const Tensor number = Tensor::From<float>({1}, {});
  expect("f.safetensors", "words", MakeTensor<std::string>({1}, {"a"}));
  expect("f.safetensors", "__metadata__", number);
  expect("f.safetensors", "\xff", number);
  expect("f.minidb", "channels", PerChannel());
  expect("f.minidb", "a#%b", number);
  expect("f.npy", "channels", PerChannel());
  expect("f.npy", "rows", RandomTensor({DType::kUint8, {3, 12}, {}, RowFormat::k4Bit}, 0, 255));
}

std::string Differences(const Tensor& got, const Tensor& expected, const CompareOptions& options) {
  const std::vector<Difference> found = Compare({{"t", got}}, {{"t", expected}}, options);
  return found.empty() ? "" : found[0].message;
}

TEST(CompareTest, AppliesEachToleranceToItsOwnKindOfTensor) {
  const Tensor floats = Tensor::From<float>({kNan, kInf, -0.0F, 100}, {2, 2});
  EXPECT_EQ(Differences(Tensor::From<float>({kNan, kInf, 0, 101}, {2, 2}), floats, {0.5, 0.005}),
            "");
  EXPECT_EQ(Differences(Tensor::From<float>({kNan, kInf, 0, 102}, {2, 2}), floats, {0.5, 0.005}),
            "1 of 4 values differ, by up to 2; [1, 1] is 102, expected 100");
  EXPECT_NE(Differences(Tensor::From<float>({kNan, 1, 0, 100}, {2, 2}), floats, {1, 1}), "");
  EXPECT_NE(Differences(Tensor::From<float>({1, kInf, 0, 100}, {2, 2}), floats, {1, 1}), "");

  const Quantization scaled = Quantization::PerTensor(1, 0);
  const auto byte = [](uint8_t value, const Quantization& q) {
    return Tensor::From<uint8_t>({value}, {}, q);
  };
  EXPECT_EQ(Differences(byte(1, scaled), byte(2, scaled), {0, 0, 1}), "");
  EXPECT_NE(Differences(byte(1, scaled), byte(3, scaled), {9, 9, 1}), "");
  EXPECT_NE(Differences(byte(1, {}), byte(2, {}), {9, 9, 1}), "");
  EXPECT_NE(Differences(byte(1, {}), byte(1, scaled), {}), "");
  EXPECT_EQ(Compare({{"a", floats}}, {{"b", floats}}).size(), 2U);
}

}  // namespace
}  // namespace doppio
