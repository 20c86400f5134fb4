#include "core/platform/platform.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>

#include "core/platform/cgroup.h"
#include "core/platform/file.h"
#include "doppio/testing/op_tester.h"
#include "tests/scratch_folder.h"

#ifndef _WIN32
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace doppio::platform {
namespace {

namespace fs = std::filesystem;

std::string Utf8(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

class PlatformTest : public testing::Test {
 protected:
  PlatformTest() { fs::create_directory(folder_); }
  ~PlatformTest() override { fs::remove_all(folder_); }

  std::string Path(const fs::path& name) const { return Utf8(folder_ / name); }
  auto FileCount() const { return std::distance(fs::directory_iterator(folder_), {}); }
  void Plant(const fs::path& name, std::string_view text) const {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name, std::ios::binary) << text;
  }

  const fs::path folder_ =
      fs::temp_directory_path() / ("doppio-platform-" + std::to_string(std::random_device()()));
};

TEST_F(PlatformTest, WritesAndReadsFilesWithNonAsciiNames) {
  const fs::path name = u8"caff\u00e8 \u91cd\u307f \U0001F600.bin";
  const std::string_view content("a\r\n\0\x1a", 5);
  WriteText(Path(name), content);
  EXPECT_EQ(fs::file_size(folder_ / name), content.size());
  EXPECT_EQ(ReadWholeFile(Path(name)), content);
}

TEST_F(PlatformTest, ReadsAnEmptyFile) {
  WriteText(Path("empty"), "");
  EXPECT_TRUE(ReadWholeFile(Path("empty")).empty());
}

TEST_F(PlatformTest, AFileThatIsOpenStaysIntactWhenItIsReplaced) {
  WriteText(Path("file"), "old");
  File old(Path("file"), File::Use::kRead);
  const std::shared_ptr<const void> mapping = old.Map();
  if (!ReplacesMappedFile([&] { WriteText(Path("file"), "newer"); })) GTEST_SKIP();
  EXPECT_EQ(std::string_view(static_cast<const char*>(mapping.get()), 3), "old");
  EXPECT_EQ(old.ReadToEnd(), "old");
  old.CheckUnchanged();
  EXPECT_EQ(ReadWholeFile(Path("file")), "newer");
}

TEST_F(PlatformTest, SeveralFilesAreReplacedAllOrNone) {
  WriteText(Path("first"), "old");
  const auto write = [&](const fs::path& second) {
    WriteAllOrNone([&] {
      WriteText(Path("first"), "new");
      WriteText(Path(second), "too");
    });
  };
  EXPECT_THROW(write("absent/second"), IoError);
  EXPECT_EQ(ReadWholeFile(Path("first")), "old");
  EXPECT_EQ(FileCount(), 1);
  write("second");
  EXPECT_EQ(ReadWholeFile(Path("first")) + ReadWholeFile(Path("second")), "newtoo");
}

TEST_F(PlatformTest, AnUncommittedWriteLeavesNoTrace) {
  WriteText(Path("file"), "old");
  AtomicFile(Path("file")).Write("new");
  EXPECT_EQ(ReadWholeFile(Path("file")), "old");
  EXPECT_EQ(FileCount(), 1);
}

TEST_F(PlatformTest, ShortAndLongWritesKeepTheirOrder) {
  AtomicFile file(Path("file"));
  std::string whole;
  for (const size_t size : {3, 60'000, 60'000, 5'000'000, 0, 7}) {
    const std::string part(size, static_cast<char>('a' + whole.size() % 23));
    file.Write(part);
    whole += part;
  }
  file.Commit();
  EXPECT_TRUE(ReadWholeFile(Path("file")) == whole);
}

#ifdef O_TMPFILE
TEST_F(PlatformTest, AnUnfinishedFileHasNoNameForAKillToLeave) {
  const int unnamed = open(folder_.c_str(), O_WRONLY | O_TMPFILE, 0600);
  if (unnamed < 0) GTEST_SKIP() << "this file system has no unnamed files";
  close(unnamed);
  AtomicFile file(Path("file"));
  file.Write(std::string(100'000, 'x'));
  EXPECT_EQ(FileCount(), 0);
  file.Commit();
  EXPECT_EQ(FileCount(), 1);
}
#endif

TEST_F(PlatformTest, ErrorsNameThePath) {
  ExpectThrows([&] { ReadWholeFile(Path("absent")); }, "cannot open " + Path("absent") + ": ");
  ExpectThrows([&] { ReadWholeFile(Utf8(folder_)); }, Utf8(folder_));
  ExpectThrows([&] { WriteText(Path("absent/file"), ""); }, "cannot write " + Path("absent/file"));
  ExpectThrows([&] { LoadPlugin(Path("absent")); }, "cannot load the plugin " + Path("absent"));
  ExpectThrows([&] { WriteText(Path("a") + '\0' + "b", ""); }, "expected a path");
  ExpectThrows([&] { WriteText("", ""); }, "expected a path");
  EXPECT_EQ(FileCount(), 0);
}

TEST_F(PlatformTest, AFolderIsNeverReplaced) {
  Plant("folder/file", "kept");
  ExpectThrows([&] { WriteText(Path("folder"), "new"); }, Path("folder"));
  EXPECT_EQ(ReadWholeFile(Path("folder/file")), "kept");
  EXPECT_EQ(FileCount(), 1);
}

TEST_F(PlatformTest, AFileIsCommittedOnce) {
  AtomicFile file(Path("file"));
  file.Commit();
  ExpectThrows([&] { file.Write(""); }, "committed");
  ExpectThrows([&] { file.Commit(); }, "committed");
}

#ifndef _WIN32
TEST_F(PlatformTest, ReplacingKeepsLinksAndPermissions) {
  Plant("file", "old");
  fs::permissions(folder_ / "file", fs::perms::owner_all);
  fs::create_symlink("file", folder_ / "link");
  WriteText(Path("link"), "new");
  EXPECT_TRUE(fs::is_symlink(folder_ / "link"));
  EXPECT_EQ(ReadWholeFile(Path("file")), "new");
  EXPECT_EQ(fs::status(folder_ / "file").permissions(), fs::perms::owner_all);
}

TEST_F(PlatformTest, ReplacingKeepsTheOwner) {
  Plant("file", "old");
  if (chown(Path("file").c_str(), 1234, 4321) != 0) GTEST_SKIP() << "only root can give files away";
  WriteText(Path("file"), "new");
  struct stat status = {};
  ASSERT_EQ(stat(Path("file").c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, 1234U);
  EXPECT_EQ(status.st_gid, 4321U);
}

TEST_F(PlatformTest, AnOpenDescriptorIsWrittenAtItsPosition) {
  Plant("log", "first ");
  const int log = open(Path("log").c_str(), O_WRONLY);
  ASSERT_EQ(lseek(log, 0, SEEK_END), 6);
  fs::create_symlink(Text("/dev/fd/", log), folder_ / "link");
  WriteText(Text("/dev/fd/", log), "second ");
  WriteText(Path("link"), "third ");
  EXPECT_EQ(write(log, "last", 4), 4);
  close(log);
  EXPECT_EQ(ReadWholeFile(Path("log")), "first second third last");
}

TEST_F(PlatformTest, PipesAreWrittenAndReadDirectly) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  WriteText(Text("/dev/fd/", ends[1]), "through");
  close(ends[1]);
  EXPECT_EQ(ReadWholeFile(Text("/dev/fd/", ends[0])), "through");
  close(ends[0]);
}
#endif

TEST_F(PlatformTest, TakesTheTightestCgroupV2Limits) {
  Plant("proc/self/cgroup", "0::/pod/task\n");
  Plant("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  Plant("sys/fs/cgroup/pod/memory.max", "9000000000\n");
  Plant("sys/fs/cgroup/pod/task/cpu.max", "max 100000\n");
  Plant("sys/fs/cgroup/pod/task/memory.max", "8000000000\n");
  const CgroupLimits limits = ReadCgroupLimits(Utf8(folder_));
  EXPECT_EQ(limits.cpus, 3);
  EXPECT_EQ(limits.memory_bytes, 8'000'000'000);
}

TEST_F(PlatformTest, ReadsCgroupV1LimitsAtTheMountPoint) {
  Plant("proc/self/cgroup", "5:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n1:name=systemd:/\n");
  Plant("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  Plant("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  Plant("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  const CgroupLimits limits = ReadCgroupLimits(Utf8(folder_));
  EXPECT_EQ(limits.cpus, 1);
  EXPECT_EQ(limits.memory_bytes, 4096);
}

TEST_F(PlatformTest, BrokenCgroupFilesSetNoLimit) {
  Plant("proc/self/cgroup", "\n0::no-slash\n0::/");
  Plant("sys/fs/cgroup/cpu.max", "100 0");
  Plant("sys/fs/cgroup/memory.max", "-1");
  const CgroupLimits limits = ReadCgroupLimits(Utf8(folder_));
  EXPECT_EQ(limits.cpus, CgroupLimits().cpus);
  EXPECT_EQ(limits.memory_bytes, CgroupLimits().memory_bytes);
}

TEST_F(PlatformTest, ReportsSomeCpusAndMemory) { EXPECT_GT(MemoryAvailable(), int64_t{1} << 24); }

}  // namespace
}  // namespace doppio::platform
