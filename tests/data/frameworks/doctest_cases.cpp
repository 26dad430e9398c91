#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <cstdio>
#include <cstdlib>

TEST_SUITE("good") {
  TEST_CASE("passes") { std::printf("own words"); }
  TEST_CASE("Passes") { std::puts("capital"); }
  TEST_CASE("a, b <c> & \\ \"d\" \xc3\xa9*") { CHECK(true); }
  TEST_CASE("twin") { CHECK(true); }
  TEST_CASE("x, y") { CHECK(true); }
  TEST_CASE("may fail" * doctest::may_fail()) { CHECK(1 == 2); }
  TEST_CASE("disabled" * doctest::skip()) { CHECK(false); }
  TEST_CASE_TEMPLATE("typed", T, int, char) { CHECK(T(1) == 1); }
}

TEST_SUITE("bad") {
  TEST_CASE("twin") { CHECK(2 == 3); }
  TEST_CASE("fails") {
    SUBCASE("first") { CHECK(true); }
    SUBCASE("second") { CHECK(1 + 1 == 3); }
  }
  TEST_CASE("should fail" * doctest::should_fail()) { CHECK(true); }
  TEST_CASE("throws") { throw 7; }
  TEST_CASE("crashes") { std::abort(); }
  TEST_CASE("leaves") { std::exit(0); }
  TEST_CASE("fails and leaves") {
    CHECK(false);
    std::exit(0);
  }
}

TEST_CASE("last") { CHECK(true); }
