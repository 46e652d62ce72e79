#include "engines/rewards/math/lexer.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engines/support/lower_case.h"
#include "engines/text/unicode/regex.h"
#include "engines/text/unicode/utf8.h"

namespace troupe::math {
namespace {

using Names = std::set<std::string_view>;

constexpr std::string_view digits = "0123456789";
constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

// NOLINTBEGIN(bugprone-throwing-static-initialization): only a lack of memory could throw.
// clang-format off
const Names blanks{" ", "\t", "\n", "\r", "~", "\u00a0", "\u2009", "\u202f", "\\ ", "\\,", "\\;", "\\:", "\\!", "\\quad",
                   "\\qquad"};
const Names ignored{"$", "\\$", "€", "£", "¥", "₹", "\\(", "\\)", "\\[", "\\]", "\\left", "\\right", "\\big", "\\Big",
                    "\\bigl", "\\bigr", "\\Bigl", "\\Bigr", "\\bigg", "\\Bigg", "\\displaystyle", "\\textstyle"};
const Names text_fonts{"\\text", "\\textbf", "\\textit", "\\textrm", "\\textnormal", "\\mathrm", "\\mbox"};
const Names math_fonts{"\\mathbf", "\\mathit", "\\mathbb", "\\boldsymbol", "\\bm", "\\operatorname", "\\boxed", "\\fbox"};

/// Each key is replaced by its value, which is then lexed.
const std::map<std::string_view, std::string_view> synonyms{
    {"−", "-"}, {"–", "-"}, {"×", "*"}, {"·", "*"}, {"⋅", "*"}, {"\\cdot", "*"}, {"\\times", "*"}, {"\\ast", "*"},
    {"÷", "/"}, {"\\div", "/"}, {"\\dfrac", "\\frac"}, {"\\tfrac", "\\frac"}, {"\\cfrac", "\\frac"},
    {"\\dbinom", "\\binom"}, {"\\tbinom", "\\binom"}, {"\\%", "%"}, {"\\degree", "°"}, {"º", "°"}, {"√", "\\sqrt"},
    {"∛", "\\sqrt[3]"}, {"π", "\\pi"}, {"∞", "\\infty"}, {"±", "\\pm"}, {"∓", "\\mp"}, {"∪", "\\cup"}, {"∈", "\\in"},
    {"≤", "\\le"}, {"\\leq", "\\le"}, {"\\leqslant", "\\le"}, {"≥", "\\ge"}, {"\\geq", "\\ge"}, {"\\geqslant", "\\ge"},
    {"\\lt", "<"}, {"\\gt", ">"}, {"≠", "\\ne"}, {"\\neq", "\\ne"}, {"∅", "\\{\\}"}, {"\\emptyset", "\\{\\}"},
    {"\\varnothing", "\\{\\}"}, {"\\lbrace", "\\{"}, {"\\rbrace", "\\}"}, {"\\lbrack", "["}, {"\\rbrack", "]"},
    {"\\lvert", "|"}, {"\\rvert", "|"}, {"\\vert", "|"}, {"\\mid", "|"}, {"\\langle", "("}, {"\\rangle", ")"},
    {"ℝ", "(-\\infty,\\infty)"}, {"²", "^{2}"}, {"³", "^{3}"}, {"½", "\\frac{1}{2}"}, {"⅓", "\\frac{1}{3}"},
    {"⅔", "\\frac{2}{3}"}, {"¼", "\\frac{1}{4}"}, {"¾", "\\frac{3}{4}"}, {"θ", "\\theta"}, {"α", "\\alpha"},
    {"β", "\\beta"}, {"，", ","}, {"\\bar", "\\overline"}, {"（", "("}, {"）", ")"}, {"：", ":"},
    {"≈", "\\approx"}, {"\\thickapprox", "\\approx"}, {"⌊", "\\lfloor"}, {"⌋", "\\rfloor"}, {"⌈", "\\lceil"},
    {"⌉", "\\rceil"}, {"∠", "\\angle"}, {"\\measuredangle", "\\angle"}, {"′", "'"}, {"’", "'"}, {"″", "''"},
    {"\\prime", "'"}, {"\\overrightarrow", "\\vec"}, {"\\widehat", "\\hat"}, {"\\rightarrow", "\\to"}, {"→", "\\to"},
    {"…", "\\ldots"}, {"\\dots", "\\ldots"}, {"\\cdots", "\\ldots"}, {"\\colon", ":"},
    {"\u03a9", "\\Omega"}, {"\u2126", "\\Omega"},
    {"\\simeq", "\\approx"}, {"。", "."}, {"或", " or "}, {"和", " and "}, {"\\lor", " or "}, {"\\vee", " or "}};

/// Replaced wherever the remaining text starts with one.
constexpr std::pair<std::string_view, std::string_view> phrases[]{
    {"^\\circ", "°"}, {"^{\\circ}", "°"}, {"{}^\\circ", "°"}, {"{}^{\\circ}", "°"}, {"**", "^"}, {"<=", "\\le"},
    {">=", "\\ge"}, {"!=", "\\ne"}, {"\\mathbb{R}", "ℝ"}, {"\\right.", ""}, {"\\left.", ""}, {"...", "\\ldots"}, {"$$", "$"},
    {"\\begin{pmatrix}", "\\matrix"}, {"\\begin{bmatrix}", "\\matrix"}, {"\\end{pmatrix}", "\\endmatrix"},
    {"\\end{bmatrix}", "\\endmatrix"}, {"\\begin{vmatrix}", "|\\array"}, {"\\end{vmatrix}", "\\endarray|"},
    {"\\begin{matrix}", "\\array"}, {"\\end{matrix}", "\\endarray"}, {"\\begin{smallmatrix}", "\\array"},
    {"\\end{smallmatrix}", "\\endarray"}, {"\\end{array}", "\\endarray"}, {"\\begin{cases}", "\\cases"},
    {"\\end{cases}", "\\endcases"}};
// clang-format on
// NOLINTEND(bugprone-throwing-static-initialization)

std::size_t span_of(std::string_view text, std::string_view members) {
  return std::min(text.find_first_not_of(members), text.size());
}

/// Chinese and Japanese keyboards type numbers in full-width characters.
std::string with_narrow_numbers(std::string_view text) {
  std::string narrow;
  while (!text.empty()) {
    const Utf8Character next = first_character(text);
    if (next.code >= U'－' && next.code <= U'９') {  // The minus, the point, the slash and the digits.
      narrow += static_cast<char>('-' + (next.code - U'－'));
    } else {
      narrow += text.substr(0, next.size);
    }
    text.remove_prefix(next.size);
  }
  return narrow;
}

/// The length in bytes of the leading run of ideographs. The ideographs for `or` and `and` end the run.
std::size_t span_of_ideographs(std::string_view text) {
  std::size_t size = 0;
  while (size < text.size()) {
    const Utf8Character next = first_character(text.substr(size));
    if (next.code < U'\u4e00' || next.code > U'\u9fff' || next.code == U'或' || next.code == U'和') break;
    size += next.size;
  }
  return size;
}

/// As in `Rs. 14` or `USD 14`.
void drop_currency_code(Lexemes& lexemes) {
  static const Names codes{"Rs", "USD", "US", "EUR", "GBP", "INR", "RMB"};
  if (lexemes.size() < 2 || !codes.contains(lexemes.front().text)) return;
  const auto amount = lexemes.begin() + (lexemes[1].text == "." ? 2 : 1);
  if (amount != lexemes.end() && amount->kind == Lexeme::Kind::number) lexemes.erase(lexemes.begin(), amount);
}

/// Rewrites `^{'}` and `^'` as plain primes.
void lower_primes(Lexemes& lexemes) {
  for (auto caret = lexemes.begin(); caret != lexemes.end(); ++caret) {
    if (caret->text != "^" || lexemes.end() - caret < 2) continue;
    const bool braced = (caret + 1)->text == "{";
    const auto first = caret + (braced ? 2 : 1);
    const auto end = std::find_if(first, lexemes.end(), [](const Lexeme& each) { return each.text != "'"; });
    if (end == first || (braced && (end == lexemes.end() || end->text != "}"))) continue;
    if (braced) lexemes.erase(end);
    caret = lexemes.erase(caret, first);
  }
}

/// An array is a matrix in round or square brackets, and a system after a brace.
void name_arrays(Lexemes& lexemes) {
  for (auto start = lexemes.begin(); start != lexemes.end(); ++start) {
    if (lexemes.end() - start < 3 || (start + 1)->text != "\\array") continue;
    const auto end = std::ranges::find(start, lexemes.end(), "\\endarray", &Lexeme::text);
    if (end == lexemes.end()) return;
    const std::string ends = start->text + (end + 1 == lexemes.end() ? "" : (end + 1)->text);
    const bool matrix = ends == "()" || ends == "[]";
    if (!matrix && (start->text != "\\{" || ends == "\\{\\}")) continue;
    start->text = matrix ? "\\matrix" : "\\cases";
    end->text = matrix ? "\\endmatrix" : "\\endcases";
    if (matrix) lexemes.erase(end + 1);
    lexemes.erase(start + 1);
  }
}

class Lexer {
 public:
  /// Unless `dollars_pair`, a dollar sign is a currency sign and not a math delimiter.
  Lexer(bool commas_group, bool dollars_pair) : commas_group_(commas_group), dollars_pair_(dollars_pair) {}

  void read(std::string_view text) {
    while (!text.empty()) {
      if (span_of(text.substr(text.starts_with('.') ? 1 : 0, 1), digits) > 0) {
        read_number(text);
      } else if (span_of(text.substr(0, 1), letters) > 0) {
        read_letters(text);
      } else if (const std::size_t size = span_of_ideographs(text)) {
        add(Lexeme::Kind::letters, std::string(cut(text, size)));
        lexemes_.back().in_text = true;
      } else if (!read_phrase(text)) {
        read_mark(text);
      }
    }
  }

  Lexemes take() {
    while (!lexemes_.empty() && (lexemes_.back().text == "." || lexemes_.back().text == ";")) lexemes_.pop_back();
    const auto colon =
        std::ranges::find_if(lexemes_, [](const Lexeme& each) { return each.kind != Lexeme::Kind::letters; });
    if (colon != lexemes_.begin() && colon != lexemes_.end() && colon->text == ":" &&
        lower_case((colon - 1)->text) == "answer") {
      lexemes_.erase(lexemes_.begin(), colon + 1);
    }
    drop_currency_code(lexemes_);
    lower_primes(lexemes_);
    name_arrays(lexemes_);
    return std::move(lexemes_);
  }

 private:
  enum class Brace : std::uint8_t { group, math_font, text_font };

  static std::string_view cut(std::string_view& text, std::size_t size) {
    const std::string_view piece = text.substr(0, size);
    text.remove_prefix(piece.size());
    return piece;
  }

  void add(Lexeme::Kind kind, std::string text) {
    lexemes_.push_back({kind, std::move(text), std::exchange(spaced_, false), text_depth_ > 0, in_math_});
  }

  /// The size of a thousands separator before exactly three digits. In brackets, as in (1,500), a comma separates
  /// items.
  [[nodiscard]] std::size_t separator_size(std::string_view text) const {
    for (const std::string_view separator :
         {",\\!", ",\\! ", "{,}", "\\,", "\\ ", " ", "\u2009", "\u202f", "\u00a0", ","}) {
      if (!text.starts_with(separator) || span_of(text.substr(separator.size(), 4), digits) != 3) continue;
      if (separator != "," || (commas_group_ && (bracket_depth_ <= 0 || text[1] == '0'))) return separator.size();
    }
    return 0;
  }

  void read_number(std::string_view& text) {
    std::string number(cut(text, span_of(text, digits)));
    const bool is_script = !lexemes_.empty() && (lexemes_.back().text == "_" || lexemes_.back().text == "^");
    if (!is_script && !number.empty() && number.size() <= 3 && number.front() != '0') {
      while (const std::size_t size = separator_size(text)) number += cut(text, size + 3).substr(size);
    }
    const bool repeats = text.starts_with(".\\overline") || text.starts_with(".\\bar");
    if (text.starts_with('.') && (repeats || span_of(text.substr(1, 1), digits) > 0)) {
      number += cut(text, 1 + span_of(text.substr(1), digits));
    }
    if (text.starts_with('e') || text.starts_with('E')) {
      const std::size_t start = 1 + span_of(text.substr(1, 1), "+-");
      if (const std::size_t size = span_of(text.substr(start), digits))
        number += lower_case(std::string(cut(text, start + size)));
    }
    if (!is_script) skip_ordinal_ending(number, text);
    add(Lexeme::Kind::number, std::move(number));
  }

  /// The `st` of `21st` or `21^{\text{st}}`.
  static void skip_ordinal_ending(std::string_view number, std::string_view& text) {
    if (span_of(text.substr(0, 1), "^\\snrt") == 0 || span_of(number, digits) != number.size()) return;
    static const Regex ending(
        R"((?x) \A \^? (\{)? (?: \\(?:text|mathrm|textrm|textsuperscript) \{ \ ? (st|nd|rd|th) \ ? \}
        | (st|nd|rd|th) (?![a-zA-Z]) ) (?(1) \} ))");
    constexpr std::size_t longest = 28;
    const std::string ahead = repair_utf8(text.substr(0, longest));
    const std::optional<RegexMatch> match = ending.search(ahead);
    if (!match) return;
    const bool teen = number.size() > 1 && number[number.size() - 2] == '1';
    const std::size_t last = teen || number.back() > '3' ? 0 : number.back() - '0';
    const std::string_view fitting = std::string_view("thstndrd").substr(2 * last, 2);
    if (match->groups[2] == fitting || match->groups[3] == fitting) text.remove_prefix(match->end);
  }

  void read_letters(std::string_view& text) {
    std::string word(cut(text, span_of(text, letters)));
    // After a number, `T-shirts` is one word.
    if (spaced_ && !lexemes_.empty() && lexemes_.back().kind == Lexeme::Kind::number && text.starts_with('-')) {
      constexpr std::size_t shortest = 5;
      if (const std::size_t size = span_of(text.substr(1), letters); size >= shortest)
        word += cut(text, 1 + size).substr(1);
    }
    if (word == "inf" || word == "infinity") word = "infty";
    if (word == "pi" || word == "sqrt" || word == "infty" || (is_function("\\" + word) && word != "sec")) {
      add(Lexeme::Kind::mark, "\\" + word);
    } else if (word == "or" || word == "and") {
      add(Lexeme::Kind::mark, std::move(word));
    } else {
      add(Lexeme::Kind::letters, std::move(word));
    }
  }

  bool read_phrase(std::string_view& text) {
    if (constexpr std::string_view array = "\\begin{array}{"; text.starts_with(array)) {
      cut(text, array.size());
      // The columns' layout may hold braces of its own, as in `@{}c@{}`.
      for (int depth = 1; depth > 0 && !text.empty(); text.remove_prefix(1)) {
        if (text.front() == '{') ++depth;
        if (text.front() == '}') --depth;
      }
      add(Lexeme::Kind::mark, "\\array");
      return true;
    }
    for (const auto& [phrase, meaning] : phrases) {
      if (!text.starts_with(phrase)) continue;
      text.remove_prefix(phrase.size());
      read(meaning);
      return true;
    }
    return false;
  }

  void read_mark(std::string_view& text) {
    const bool command = text.starts_with('\\') && text.size() > 1;
    const std::string_view mark = cut(
        text, command ? 1 + std::max<std::size_t>(span_of(text.substr(1), letters), 1) : first_character(text).size);
    const bool font = text_fonts.contains(mark) || math_fonts.contains(mark);
    if (mark == "$" && dollars_pair_) in_math_ = !in_math_;
    if (mark == "\\(" || mark == "\\[" || mark == "\\)" || mark == "\\]") in_math_ = mark[1] == '(' || mark[1] == '[';
    if (blanks.contains(mark)) {
      spaced_ = true;
    } else if (const auto synonym = synonyms.find(mark); synonym != synonyms.end()) {
      read(synonym->second);
    } else if (font && text.substr(span_of(text, " ")).starts_with('{')) {
      cut(text, span_of(text, " ") + 1);
      braces_.push_back(text_fonts.contains(mark) ? Brace::text_font : Brace::math_font);
      if (braces_.back() == Brace::text_font) ++text_depth_;
    } else if (!font && !ignored.contains(mark) && !(mark == "}" && close_font())) {
      if (mark == "{") braces_.push_back(Brace::group);
      if (mark == "(" || mark == "[" || mark == "\\{") ++bracket_depth_;
      if (mark == ")" || mark == "]" || mark == "\\}") --bracket_depth_;
      add(Lexeme::Kind::mark, std::string(mark));
    }
  }

  /// Closes a brace. Returns false if it closed a plain group and not a font command.
  bool close_font() {
    if (braces_.empty()) return false;
    const Brace brace = braces_.back();
    braces_.pop_back();
    if (brace == Brace::text_font) --text_depth_;
    return brace != Brace::group;
  }

  bool commas_group_;
  bool dollars_pair_;
  bool in_math_ = false;
  Lexemes lexemes_;
  std::vector<Brace> braces_;
  int text_depth_ = 0;
  int bracket_depth_ = 0;
  bool spaced_ = false;
};

}  // namespace

Lexemes lex(std::string_view text, bool commas_group) {
  const std::string narrow = with_narrow_numbers(text);
  text = narrow;
  const std::string unescaped = replace_all(text, "\\$", "");
  Lexer lexer(commas_group, /*dollars_pair=*/std::ranges::count(unescaped, '$') % 2 == 0);
  const std::size_t emphasis_end = text.starts_with("**") ? text.find("**", 2) : std::string_view::npos;
  if (emphasis_end != std::string_view::npos) {
    lexer.read(text.substr(2, emphasis_end - 2));
    text.remove_prefix(emphasis_end + 2);
  } else {
    text.remove_prefix(span_of(text, " \t\r\n*`"));
  }
  const std::size_t end = text.find_last_not_of(" \t\r\n*`.") + 1;
  // `0.33...` is not 0.33, nor `z^*` a stray star.
  const std::size_t kept = text.substr(end).starts_with("...") ? 3 : (text.substr(0, end).ends_with('^') ? 1 : 0);
  lexer.read(text.substr(0, end + kept));
  return lexer.take();
}

std::string spelling(std::span<const Lexeme> lexemes) {
  std::string text;
  const auto is_one_symbol = [](const Lexeme& each) {
    return each.kind != Lexeme::Kind::letters || each.text.size() == 1;
  };
  for (std::size_t i = 0; i < lexemes.size(); ++i) {
    const bool braced =
        lexemes[i].text == "{" && i + 2 < lexemes.size() && lexemes[i + 2].text == "}" && is_one_symbol(lexemes[i + 1]);
    const Lexeme& lexeme = lexemes[braced ? i + 1 : i];
    text += lexeme.kind == Lexeme::Kind::letters ? lexeme.text : ' ' + lexeme.text + ' ';
    if (braced) i += 2;
  }
  return text;
}

bool is_word(const Lexeme& lexeme) {
  const std::string word = lower_case(lexeme.text);
  if (lexeme.kind != Lexeme::Kind::letters || word.size() < 3) return false;
  const auto unknowns = std::ranges::count_if(word, [](char letter) { return letter >= 'x' && letter <= 'z'; });
  if (word.size() <= 4 && (unknowns > 1 || word.starts_with("ab"))) return false;
  const bool plural_initials = lexeme.text.back() == 's' && span_of(lexeme.text, letters.substr(26)) + 1 == word.size();
  return plural_initials || word.find_first_of("aeiou") != std::string::npos;
}

bool is_function(std::string_view command) {
  static const Names functions{"\\sin",    "\\cos",  "\\tan",  "\\cot",  "\\sec", "\\csc", "\\arcsin", "\\arccos",
                               "\\arctan", "\\sinh", "\\cosh", "\\tanh", "\\exp", "\\ln",  "\\log"};
  return functions.contains(command);
}

}  // namespace troupe::math
