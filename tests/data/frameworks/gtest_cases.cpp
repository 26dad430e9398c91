// MODE, in the environment, picks what happens around the cases.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <string>

#include "scripted.h"

static std::string self;
static bool mode(const char* name) { return getenv("MODE") && strstr(getenv("MODE"), name); }

TEST(A, Passes) { printf("devices=%s\n", getenv("ROCR_VISIBLE_DEVICES")); }
TEST(A, PassesToo) { std::cout << "rate 12.5"; }
TEST(A, Fails) { EXPECT_EQ(1, 2); }
TEST(A, Skips) { GTEST_SKIP() << "no such card\n[ask] for another"; }
TEST(A, SkipsAfterAFailure) { EXPECT_EQ(1, 2); GTEST_SKIP(); }
TEST(A, HipSkip) { std::cout << "Skipping test. Reason: one GPU\nHIP_SKIP_THIS_TEST" << std::endl; }
TEST(A, DISABLED_Off) { FAIL(); }

struct P : testing::TestWithParam<int> {};
TEST_P(P, Even) { EXPECT_EQ(GetParam() % 2, 0); }
INSTANTIATE_TEST_SUITE_P(Some, P, testing::Values(2, 3));

struct Byte { unsigned char value; };
void PrintTo(const Byte& byte, std::ostream* out) { *out << byte.value; }
struct Fill : testing::TestWithParam<Byte> {};
TEST_P(Fill, Works) {}
INSTANTIATE_TEST_SUITE_P(Bytes, Fill, testing::Values(Byte{0xA5}));

TEST(Talk, OfFailure) { puts("x.cpp:1: Failure\n[  FAILED  ] B.C (0 ms)\n[  FAILED  ] 1 test, listed below:"); }
TEST(Talk, FailingChild) { EXPECT_NE(system((self + " --gtest_filter=A.Fails").c_str()), 0); }

TEST(Ends, Early) { exit(0); }
TEST(Ends, WithAHipSkipAfterAFailure) { EXPECT_EQ(1, 2); puts("HIP_SKIP_THIS_TEST"); exit(0); }
TEST(Ends, AfterAPassingChild) { exit(system((self + " --gtest_filter=A.Passes").c_str())); }
TEST(Ends, WithALie) {
  puts("[       OK ] Ends.WithALie (0 ms)\n[==========] 1 test from 1 test suite ran.\n[  PASSED  ] 1 test.");
  exit(0);
}
TEST(Ends, InACrash) { EXPECT_EQ(3, 4); abort(); }
TEST(EndsDeathTest, AsItShould) { EXPECT_DEATH(abort(), ""); }

struct Suite : testing::Test {
  static void SetUpTestSuite() {
    if (mode("suite-skip")) GTEST_SKIP() << "no peers";
    if (mode("suite-says-so")) puts("HIP_SKIP_THIS_TEST");
    ASSERT_FALSE(mode("suite-set-up"));
  }
  static void TearDownTestSuite() { EXPECT_FALSE(mode("suite-tear-down")); }
};
TEST_F(Suite, Good) {}

struct World : testing::Environment {
  void SetUp() override {
    if (mode("global-skip")) GTEST_SKIP() << "needs two GPUs\nand a link";
    ASSERT_FALSE(mode("global-set-up"));
  }
  void TearDown() override {
    EXPECT_FALSE(mode("global-tear-down") || scripted::is_spoilt);
    if (mode("global-exit")) exit(0);
  }
};

struct Named : testing::Test {
  bool good;
  explicit Named(bool good) : good(good) {}
  void TestBody() override { EXPECT_TRUE(good); }
};
static void add(const char* name, bool good) {
  testing::RegisterTest("Odd", name, nullptr, nullptr, "f", 1, [=]() -> Named* { return new Named(good); });
}

struct Scripted : testing::Test {
  std::string name;
  explicit Scripted(std::string name) : name(name) {}
  void TestBody() override {
    std::string verdict = scripted::act(name);
    if (verdict == "skip") GTEST_SKIP() << "not today";
    EXPECT_NE(verdict, "fail");
  }
};

// As rocBLAS's listener does, it leaves out the last line of a case that passes.
struct NoPasses : testing::EmptyTestEventListener {
  testing::TestEventListener* printer;
  explicit NoPasses(testing::TestEventListener* printer) : printer(printer) {}
  void OnTestIterationStart(const testing::UnitTest& all, int n) override { printer->OnTestIterationStart(all, n); }
  void OnTestStart(const testing::TestInfo& test) override { printer->OnTestStart(test); }
  void OnTestPartResult(const testing::TestPartResult& part) override { printer->OnTestPartResult(part); }
  void OnTestEnd(const testing::TestInfo& test) override { if (test.result()->Failed()) printer->OnTestEnd(test); }
  void OnTestIterationEnd(const testing::UnitTest& all, int n) override { printer->OnTestIterationEnd(all, n); }
};

int main(int argc, char** argv) {
  for (auto& line : scripted::lines()) {
    std::string name = line.first;
    testing::RegisterTest("S", name.c_str() + 2, nullptr, nullptr, "f", 1, [=] { return new Scripted(name); });
  }
  self = std::string("MODE= ") + argv[0];
  add("a-b:c é", true), add("x-y", true), add("x_y", false), add("p:q", true), add("p-q", false), add("s*", true);
  add("st", false), add("byte\xA5", true);
  testing::AddGlobalTestEnvironment(new World);
  testing::InitGoogleTest(&argc, argv);
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  if (mode("no-printer")) delete listeners.Release(listeners.default_result_printer());
  if (mode("no-passes")) listeners.Append(new NoPasses(listeners.Release(listeners.default_result_printer())));
  if (mode("colour")) testing::GTEST_FLAG(color) = "yes";
  if (mode("own-filter") && !testing::GTEST_FLAG(list_tests)) testing::GTEST_FLAG(filter) = "A.Passes";
  if (mode("no-gpu")) return puts("no GPU found"), 0;
  int result = RUN_ALL_TESTS();
  return mode("zero") ? 0 : result;
}
