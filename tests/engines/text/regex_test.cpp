#include "engines/text/unicode/regex.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <string>
#include <tuple>
#include <vector>

#include "engines/support/error.h"
#include "engines/text/tokenizer/oniguruma.h"
#include "engines/text/unicode/utf8.h"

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

TEST_CASE("a tokenizer's pattern means what it does to Oniguruma") {
  const std::vector<std::tuple<std::string, std::string, std::string>> cases{{R"(\p{N}{1,3}+)", "12345", "12345"},
                                                                             {R"(a{2}?b)", "ab", "b"},
                                                                             {R"(a{,2})", "aaa", "aa"},
                                                                             {R"([\p{L}&&[^\p{Han}]]+)", "中ab!", "ab"},
                                                                             {R"(\p{Han}+)", "中。", "中"},
                                                                             {R"( ?[^(\s|[.,!?])]+)", " ab,", " ab"},
                                                                             {R"([\u0061-\u007a]+)", "Aab", "ab"},
                                                                             {R"(\h+)", " 1fg", "1f"},
                                                                             {R"(\w+)", "a²Ⅷ①", "a²Ⅷ"},
                                                                             {R"([[:punct:]]+)", "a!€", "!€"},
                                                                             {R"((?m:a.b))", "a\nb", "a\nb"},
                                                                             {R"(x(?i)y|z)", "z xZ", "xZ"},
                                                                             {R"((?i:'s))", "'ſ", "'ſ"}};
  for (const auto& [pattern, text, found] : cases) {
    CAPTURE(pattern);
    CHECK(from_oniguruma(pattern).search(text).value().groups[0] == found);
  }
  for (const auto& [pattern, name] : {std::pair{R"(\X)", R"(the escape \X)"},
                                      {R"(\p{InKatakana})", "the property 'InKatakana'"},
                                      {"(?~a)", "(?~"},
                                      {"(?i)ss", "'ss' under (?i)"}}) {
    CHECK_THROWS_WITH(from_oniguruma(pattern), ContainsSubstring(name) && ContainsSubstring("not supported"));
  }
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
