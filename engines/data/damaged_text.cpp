#include "engines/data/damaged_text.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <set>
#include <string>

#include "engines/data/key_names.h"
#include "engines/support/error.h"
#include "engines/text/unicode/regex.h"

namespace troupe {
namespace {

/// LaTeX commands that are unmistakable even after their first letter became a control character, as in `\f` + "rac".
bool is_telling_command(std::string_view command) {
  static const std::set<std::string_view> commands{
      "alpha", "angle",     "approx", "backslash",  "bar",      "because",    "begin",  "beta",   "bf",
      "big",   "bigcap",    "bigcup", "bigg",       "bigl",     "bigr",       "binom",  "bmod",   "boldsymbol",
      "bot",   "boxed",     "bullet", "fbox",       "forall",   "frac",       "nabla",  "notin",  "rangle",
      "rceil", "rfloor",    "right",  "rightarrow", "textbf",   "textit",     "textrm", "texttt", "tfrac",
      "theta", "therefore", "tilde",  "times",      "triangle", "varepsilon", "varphi", "vdots",  "vec"};
  return commands.contains(command);
}

/// Commands that leave ordinary text such as "an", "o" or "eq" after a tab or a newline. They count only in a formula.
bool is_formula_command(std::string_view command) {
  static const std::set<std::string_view> commands{"tan", "tanh", "tau", "text", "to",  "top",
                                                   "rho", "rm",   "ne",  "neq",  "neg", "nmid"};
  return commands.contains(command);
}

bool lies_in_formula(std::string_view before, std::string_view after) {
  before.remove_prefix(before.rfind('\n') + 1);
  after = after.substr(0, after.find('\n'));
  const auto dollars = [](std::string_view text) { return std::ranges::count(text, '$'); };
  const bool between_dollars =
      (dollars(before) % 2 == 1 && dollars(after) % 2 == 1) ||
      (before.find("$$") != std::string_view::npos && after.find("$$") != std::string_view::npos);
  return between_dollars || (before.rfind("\\(") + 1 > before.rfind("\\)") + 1);
}

/// Whether a newline and `e` is Euler's number on a wrapped line, next to an operator, and not a damaged `\ne`.
bool is_operand(std::string_view before, std::string_view after) {
  static const Regex operator_after(R"(^ *([_^=)/*]|\+ |\\cdot(?!s)))");
  before = before.substr(0, before.find_last_not_of(" \r") + 1);
  const bool is_script = before.size() > 1 && before[before.size() - 2] == '^';
  const bool follows_operator =
      !before.empty() && std::string_view("=+-*/").find(before.back()) != std::string_view::npos;
  return (follows_operator && !is_script) || before.ends_with("\\cdot") || before.ends_with("\\times") ||
         operator_after.search(after.substr(0, after.find('\n'))).has_value();
}

}  // namespace

void check_latex_commands(std::string_view text) {
  constexpr std::string_view escapes = "abtnvfr";  // For the bytes 7 to 13.
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] < '\a' || text[at] > '\r') continue;
    std::string command(1, escapes[text[at] - '\a']);
    std::size_t end = at + 1;
    while (end < text.size() && text[end] >= 'a' && text[end] <= 'z') command += text[end++];
    if (command.size() == 1) continue;
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(end);
    if (command == "ne" && is_operand(before, after)) continue;
    const bool relates =
        command == "neq" && before.ends_with(' ') && after.starts_with(' ') && !after.starts_with(" =");
    if (is_telling_command(command) || relates || (command == "text" && after.starts_with('{')) ||
        (is_formula_command(command) && !after.starts_with('.') && lies_in_formula(before, after))) {
      throw InputError(fmt::format(
          R"(the LaTeX command \{0} has lost its start, as JSON reads \{1} as a control character; write \\{0})",
          command, command.front()));
    }
  }
}

void check_not_rounded(std::string_view text, std::string_view name) {
  // Programs print floats with a lower-case e, so that form counts only with more digits than a measured constant has.
  static const Regex scientific(R"(^-?\d[.,](\d+E|\d{5,}e)\+(1[1-9]|[2-9]\d|\d{3})$)");
  text = unpadded(text);
  if (text.find('+') == std::string_view::npos || !scientific.search(text)) return;
  throw InputError(
      fmt::format("the {} {} seems rounded: it has lost digits to a spreadsheet or a float column; store "
                  "it as text, or if it is exact write it without the +",
                  name, text));
}

}  // namespace troupe
