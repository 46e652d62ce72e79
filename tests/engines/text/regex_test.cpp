#include "engines/text/regex.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <string>

#include "engines/support/error.h"
#include "engines/text/utf8.h"

namespace troupe {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a search from an offset gives groups, and knows Unicode") {
  const Regex regex(R"((\w+)=(\d+)?)");
  const RegexMatch match = regex.search("a=1 é=", 3).value_or(RegexMatch());
  CHECK(regex.group_count() == 2);
  CHECK(match.begin == 4);
  CHECK(match.end == 7);
  CHECK((match.groups == std::vector<std::optional<std::string_view>>{"é=", "é", std::nullopt}));
  CHECK_FALSE(regex.search("a=1", 3));
  CHECK_FALSE(regex.search("a=1", 9));
}

TEST_CASE("empty matches advance by whole characters") {
  std::vector<std::size_t> begins;
  Regex("x*").for_each_match("éx😀", [&](const RegexMatch& match) { begins.push_back(match.begin); });
  CHECK(begins == std::vector<std::size_t>{0, 2, 3, 7});
}

TEST_CASE("a malformed pattern is refused with its offset") {
  CHECK_THROWS_WITH(Regex("ab(c"), ContainsSubstring("offset 4"));
}

TEST_CASE("runaway backtracking and malformed text are errors") {
  CHECK_THROWS_AS(Regex("^(a|aa)+$").search(std::string(200, 'a') + "!"), InputError);
  CHECK_THROWS_AS(Regex("a").search("\xFF"), InputError);
}

TEST_CASE("a match that needs a deep stack succeeds") {
  CHECK(Regex("(a|b)*c").search(std::string(50'000, 'a') + "c").value_or(RegexMatch()).end == 50'001);
}

TEST_CASE("malformed UTF-8 is repaired as Python repairs it") {
  CHECK(is_valid_utf8("aé你😀"));
  CHECK(count_characters("aé你😀") == 4);
  CHECK_FALSE(is_valid_utf8("\xC0\x80"));
  CHECK(repair_utf8("a\xF0\x9F\x98") == "a�");
  CHECK(repair_utf8("\xE4\xBDz\x80") == "�z�");
  CHECK(repair_utf8("\xED\xA0\x80") == "���");
  CHECK(repair_utf8("\xF4\x90\x80\x80") == "����");
}

}  // namespace troupe
