#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <random>
#include <string>

#include "engines/support/error.h"
#include "engines/text/jinja/template.h"

namespace troupe::jinja {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

std::string render(const std::string& source) {
  return Template(source).render({{"name", "Ada"}, {"numbers", Items{3, 1, 2}}});
}

std::string times(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

/// Applies `step` to `n.x` many times.
std::string repeating(const std::string& start, const std::string& step) {
  return "{% set n = namespace(x=" + start + ") %}{% for i in range(9999) %}{% set n.x = " + step + " %}{% endfor %}";
}

}  // namespace

TEST_CASE("block tags take their line's white space with them") {
  CHECK(render("a\n  {% if name %}\n  {{ name }}\n  {% endif %}\nb\n") == "a\n  Ada\nb");
  CHECK(render("a \n{{- name -}}\n b") == "aAdab");
}

TEST_CASE("values print as Python prints them") {
  CHECK(render("{{ [none, true, 1.0, 1e-7, \"it's\", {'k': (1,)}] }}") ==
        "[None, True, 1.0, 1e-07, \"it's\", {'k': (1,)}]");
  CHECK(render("{{ {'b': 'é<', 'a': numbers[::-1]} | tojson }}") == R"({"b": "é<", "a": [2, 1, 3]})");
}

TEST_CASE("only a namespace carries a value out of a loop") {
  CHECK(render("{% set x = 0 %}{% set n = namespace(x=0) %}"
               "{% for i in numbers %}{% set x = i %}{% set n.x = n.x + i %}{% endfor %}{{ x }} {{ n.x }}") == "0 6");
}

TEST_CASE("macros recurse, and loops can be left") {
  CHECK(render("{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(3) }}") == "3210");
  CHECK(render("{% for i in numbers %}{{ i }}{% if i == 1 %}{% break %}{% endif %}{% endfor %}") == "31");
}

TEST_CASE("a mistake names its line") {
  for (const std::string mistake : {"{% include 'x' %}",
                                    "{% endif %}",
                                    "{% if name %}",
                                    "{% break %}",
                                    "{{ 1 + }}",
                                    "{{ 'a }}",
                                    "{{ a ? b }}",
                                    "{# a",
                                    "{% raw %}",
                                    "{{ name",
                                    "{{ name | wordwrap }}",
                                    "{{ name is prime }}",
                                    "{{ name.zfill(3) }}",
                                    "{{ name | trim(width=1) }}",
                                    "{{ missing.key }}",
                                    "{{ name + 1 }}",
                                    "{{ 1 // 0 }}",
                                    "{{ 2 ** 64 }}",
                                    "{{ numbers.append(1) }}",
                                    "{% set name.x = 1 %}",
                                    "{% for a, b in numbers %}{% endfor %}"}) {
    CAPTURE(mistake);
    CHECK_THROWS_WITH(render("{# one\n#}{{ 'two\n' }}" + mistake), StartsWith("line 3: "));
  }
  CHECK_THROWS_WITH(render("\n{{ raise_exception('No ' ~ name) }}"), "line 2: No Ada");
}

TEST_CASE("nesting is bounded") {
  for (const char* opener : {"(", "[", "not ", "-"}) {
    CHECK_THROWS_WITH(render("{{ " + times(opener, 9999) + " }}"), ContainsSubstring("nested too deeply"));
  }
  CHECK_THROWS_WITH(render("{% set " + times("(", 9999) + " %}"), ContainsSubstring("nested too deeply"));
  CHECK_THROWS_WITH(render(times("{% if 1 %}", 9999)), ContainsSubstring("nested too deeply"));
  CHECK_THROWS_WITH(render("{{ 1" + times(" + 1", 9999) + " }}"), ContainsSubstring("too long"));
  CHECK_THROWS_WITH(render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), ContainsSubstring("recurses"));
  CHECK_THROWS_WITH(render(repeating("[]", "[n.x]")), ContainsSubstring("nested more than"));
}

TEST_CASE("size and work are bounded") {
  CHECK_THROWS_WITH(render(repeating("'a'", "n.x ~ n.x")), ContainsSubstring("grew beyond"));
  CHECK_THROWS_WITH(render(repeating("[]", "[n.x, n.x]")), ContainsSubstring("grew beyond"));
  CHECK_THROWS_WITH(render("{% set s = name * 9999 %}{% for i in range(9999) %}{{ s }}{% endfor %}"),
                    ContainsSubstring("grew beyond"));
  CHECK_THROWS_WITH(
      render("{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% break %}{% endfor %}{% endfor %}"),
      ContainsSubstring("too much work"));
  CHECK_THROWS_WITH(render("{% set s = 'a' * 999999 %}{% for i in range(99999) %}{{ 'b' in s }}{% endfor %}"),
                    ContainsSubstring("too much work"));
}

TEST_CASE("a damaged template renders or names a line") {
  const std::string source =
      "{% macro f(a, b=1.5) %}{{ a[1:] | join('\\x2d') ~ b }}{% endmacro %}{# c #}{% raw %}r{% endraw %}"
      "{%- for k, v in {'a': numbers}.items() if k is not none -%}{{ f(v) if loop.last else name.split('d')[0] }}{% "
      "endfor %}";
  REQUIRE(render(source) == "r1-21.5");
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp,*-random-generator-seed)
  for (int trial = 0; trial < 3000; ++trial) {
    std::string damaged = source;
    damaged.replace(random() % source.size(), random() % 4, source.substr(random() % source.size(), random() % 4));
    try {
      render(damaged);
    } catch (const InputError& error) {
      REQUIRE_THAT(error.what(), StartsWith("line 1: "));
    }
  }
}

}  // namespace troupe::jinja
