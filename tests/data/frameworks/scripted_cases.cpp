// Each word of CASES, in the environment, is a case. It runs SCRIPT in a shell, with its name in CASE.
#include <gtest/gtest.h>

#include <cstdlib>
#include <sstream>
#include <string>

struct Scripted : testing::Test {
  std::string name;
  explicit Scripted(std::string name) : name(name) {}
  void TestBody() override {
    setenv("CASE", name.c_str(), 1);
    EXPECT_EQ(system(getenv("SCRIPT")), 0);
  }
};

int main(int argc, char** argv) {
  std::istringstream names(getenv("CASES"));
  for (std::string name; names >> name;) {
    testing::RegisterTest("S", name.c_str(), nullptr, nullptr, "f", 1, [=] { return new Scripted(name); });
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
