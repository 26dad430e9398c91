// MODE, in the environment, picks what `main` does.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <regex>
#include <string>

#if VERSION == 2
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#else
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_macros.hpp>
#endif

#include "scripted.h"

static std::string self;
static bool mode(const char* name) { return getenv("MODE") && strstr(getenv("MODE"), name); }

#define ODD(name) TEST_CASE(name, "[odd]") { puts("ran."); CHECK(true); }
ODD("a, b")
ODD("[not a tag] x")
ODD("~tilde")
ODD("-dash")
ODD("#hash")
ODD("quo\"te\\back")
ODD("é <&> ;$")
ODD("byte \xA5")
ODD("exclude:it")
ODD("star*")
ODD("*star")
ODD("a very long long long long long long long long long long long long long long long long long long name")
TEST_CASE("star* and more", "[plain]") { puts("ran."); CHECK(false); }
TEST_CASE("hidden *star", "[.]") { puts("ran."); CHECK(false); }

TEST_CASE("twin", "[twins]") { std::cout << "small twin\n"; }
TEST_CASE("TWIN", "[twins]") { std::cout << "big twin\n"; CHECK(false); }
TEST_CASE("Twin", "[twins][other]") { std::cout << "tagged twin\n"; }

TEST_CASE("prints", "[memory][plain]") { printf("plain 1\n"); std::cout << "rate <12.5> & more\n"; std::cerr << "note\n"; }
TEST_CASE("fails", "[memory][plain]") { INFO("why"); CHECK(1 == 2); }
TEST_CASE("sections", "[stream][plain]") { SECTION("one") { CHECK(true); } SECTION("two") { printf("no newline"); } }
TEST_CASE("fails 4 times", "[plain]") { for (int n = 0; n < 4; ++n) CHECK(false); }
TEST_CASE("fails 77 times", "[plain]") { for (int n = 0; n < 77; ++n) CHECK(false); }
TEST_CASE("may fail", "[!mayfail][plain]") { CHECK(false); }
TEST_CASE("should fail", "[!shouldfail][plain]") { CHECK(true); }
TEST_CASE("throws", "[plain]") { throw std::runtime_error("thrown"); }
TEST_CASE("hip skip", "[plain]") { std::cout << "Skipping test. Reason: one GPU\nHIP_SKIP_THIS_TEST" << std::endl; }
TEST_CASE("hip skip after a failure", "[plain]") { CHECK(false); puts("HIP_SKIP_THIS_TEST"); }
TEST_CASE("talks of failure", "[plain]") { puts("x.cpp:1: FAILED:\ntest cases: 1 | 1 failed\n<Info>\n</TestCase>"); }
TEST_CASE("failing child", "[plain]") {
  SECTION("first") {}
  SECTION("second") { CHECK(system((self + " fails").c_str()) != 0); }
  CHECK(system((self + " fails -r xml").c_str()) != 0);
}
TEST_CASE("many tags", "[plain][a tag that is long enough to be wrapped somewhere in the middle of its own words][level_2]") {}

TEST_CASE("crashes") { std::cerr << "last words" << std::endl; CHECK(3 == 4); abort(); }
TEST_CASE("hangs", "[hang]") { std::cout << "last words" << std::endl; CHECK(3 == 4); for (;;) pause(); }
TEST_CASE("leaves early") { exit(0); }
TEST_CASE("leaves after a passing child") {
  SECTION("first") {}
  SECTION("second") { exit(system((self + " prints").c_str())); }
}
TEST_CASE("hip skip and leave") { std::cout << "no peers\nHIP_SKIP_THIS_TEST" << std::endl; exit(0); }
TEST_CASE("hip skip and leave after a failure") { CHECK(false); puts("HIP_SKIP_THIS_TEST"); exit(0); }

#if VERSION == 3
TEST_CASE("own skip", "[plain]") {
  INFO("not the reason");
  SKIP("this card lacks what the case needs, and the reason is long enough for the console to wrap it\nsecond line");
}
TEST_CASE("own skip after a failure", "[plain]") { CHECK(false); SKIP("no such card"); }
TEST_CASE("same", "[one]") { CHECK(true); }
TEST_CASE("same", "[one][two]") { CHECK(false); }
#endif

// As in AMD's older suite: a list of names that holds only for a bare, sole argument.
static bool is_disabled(int argc, char** argv) {
  const char* path = getenv("LIST");
  if (!path) return false;
  std::string json;
  std::getline(std::ifstream(path), json, '\0');
  if (getenv("HT_LOG_ENABLE") && !mode("no-log")) printf("Config file path: %s\nJson contents:: %s\n", path, json.c_str());
  json = json.substr(json.find('['));
  std::regex quoted("\"([^\"]*)\"");
  for (std::sregex_iterator entry(json.begin(), json.end(), quoted), end; argc == 2 && entry != end; ++entry) {
    if (std::regex_match(argv[1], std::regex(std::regex_replace((*entry)[1].str(), std::regex("\\*"), ".*")))) return true;
  }
  return false;
}

static void scripted_case() {
  std::string verdict = scripted::act(Catch::getResultCapture().getCurrentTestName());
#if VERSION == 3
  if (verdict == "skip") SKIP("not today");
#endif
  if (verdict == "skip") puts("not today\nHIP_SKIP_THIS_TEST");
  CHECK(verdict != "fail");
}

int main(int argc, char** argv) {
  for (auto& line : scripted::lines()) {
    REGISTER_TEST_CASE(scripted_case, line.first.c_str(), "[scripted]");
  }
  self = std::string("MODE= ") + argv[0];
  puts("the program's own banner");
  if (is_disabled(argc, argv)) return puts("HIP_SKIP_THIS_TEST"), 0;
  if (mode("no-gpu")) return puts("no GPU found"), 0;
  int result = Catch::Session().run(argc, argv);
  return mode("zero") ? 0 : result;
}
