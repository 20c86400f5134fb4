#include "tests/mpi/ranks.h"

#include <cstdio>

#include "doppio/detail/compare.h"
#include "operators/collective/launcher.h"

namespace doppio {

std::unique_ptr<MpiSession> session;

RanksTest::RanksTest() : workspace({.pool = std::make_shared<ThreadPool>(2), .seed = 1}) {
  Run({"CreateCommonWorld", {}, {"world"}, {Int("timeout_ms", 20000)}});
}

void RanksTest::Expect(const char* name, const Tensor& expected) const {
  for (const Difference& found : Compare({{name, workspace.Fetch(name)}}, {{name, expected}})) {
    ADD_FAILURE() << "rank " << rank << ", " << name << ": " << found.message;
  }
}

void RanksTest::ExpectFailure(const std::function<void()>& work, const std::string& message) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, message, ErrorOf(work)) << "on rank " << rank;
  if (session) session->Recover();
  Feed("probe", {own});
  Run({"Allreduce", {"world", "probe"}, {"probe"}});
  Expect("probe", {rank_sum});
}

std::string ErrorOf(const std::function<void()>& work) try {
  work();
  return "no error";
} catch (const Error& error) {
  return error.what();
}

}  // namespace doppio

// With --funneled, it only prints why a session refuses that level.
int main(int argc, char** argv) {
  using doppio::session;
  testing::InitGoogleTest(&argc, argv);
  if (!doppio::collective::StartedAsRank()) return RUN_ALL_TESTS();
  const bool funneled = argc > 1 && std::string_view(argv[1]) == "--funneled";
  int provided = 0;
  MPI_Init_thread(&argc, &argv, funneled ? MPI_THREAD_FUNNELED : MPI_THREAD_SERIALIZED, &provided);
  const std::string refusal =
      doppio::ErrorOf([] { session = std::make_unique<doppio::MpiSession>(MPI_COMM_WORLD); });
  if (!session) std::puts(refusal.c_str());
  const int status = session ? RUN_ALL_TESTS() : 1;
  session.reset();
  MPI_Finalize();
  return status;
}
