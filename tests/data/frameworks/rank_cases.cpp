// The same cases for each framework. With QUIET in the environment only rank 0 reports, as in GROMACS.
#include <cstdio>
#include <cstdlib>

#if defined(GTEST)
#include <gtest/gtest.h>
#define CASE(name) TEST(R, name)
#define CHECK EXPECT_TRUE
#define SKIP(why) GTEST_SKIP() << why
#elif defined(CATCH2)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#define CASE(name) TEST_CASE("R." #name)
#else
#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>
#define CASE(name) TEST_CASE("R." #name)
#define SKIP(why) std::puts(why "\nHIP_SKIP_THIS_TEST")
#endif

extern "C" int begin_mpi(), sum_of_ranks(), end_mpi();
static int rank;

CASE(Passes) { CHECK(sum_of_ranks() == 1); }
CASE(FailsOnOne) { CHECK(rank == 0); }
CASE(SkipsOnOne) {
  if (rank == 1) SKIP("no second card");
}
CASE(Skips) { SKIP("no card"); }
CASE(LeavesOnOne) {
  if (rank == 1) std::exit(end_mpi());
}

int main(int argc, char **argv) {
  rank = begin_mpi();
  if (sum_of_ranks() != 1) return 9;  // It does not even list its cases without two ranks.
  const bool is_quiet = rank != 0 && std::getenv("QUIET");
  if (is_quiet) std::freopen("/dev/null", "w", stdout);
#if defined(GTEST)
  testing::InitGoogleTest(&argc, argv);
  auto &listeners = testing::UnitTest::GetInstance()->listeners();
  if (is_quiet) delete listeners.Release(listeners.default_xml_generator());
  const int code = RUN_ALL_TESTS();
#elif defined(CATCH2)
  const int code = Catch::Session().run(argc, argv);
#else
  doctest::Context context(argc, argv);
  const int code = context.run();
  if (context.shouldExit()) return code;  // As doctest's manual has it, so a listing never reaches MPI_Finalize.
#endif
  end_mpi();
  return std::getenv("ZERO") ? 0 : code;
}
