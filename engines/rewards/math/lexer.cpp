#include "engines/rewards/math/lexer.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engines/text/utf8.h"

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

/// Each becomes the text beside it, which is then read.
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
    {"β", "\\beta"}, {"，", ","}, {"\\bar", "\\overline"}};

/// Replaced wherever the text goes on with them.
constexpr std::pair<std::string_view, std::string_view> phrases[]{
    {"^\\circ", "°"}, {"^{\\circ}", "°"}, {"{}^\\circ", "°"}, {"{}^{\\circ}", "°"}, {"**", "^"}, {"<=", "\\le"},
    {">=", "\\ge"}, {"!=", "\\ne"}, {"\\mathbb{R}", "ℝ"}, {"\\right.", ""}, {"\\left.", ""}, {"\\begin{pmatrix}", "\\matrix"},
    {"\\begin{bmatrix}", "\\matrix"}, {"\\end{pmatrix}", "\\endmatrix"}, {"\\end{bmatrix}", "\\endmatrix"}};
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

class Lexer {
 public:
  explicit Lexer(bool commas_group) : commas_group_(commas_group) {}

  void read(std::string_view text) {
    while (!text.empty()) {
      if (span_of(text.substr(text.starts_with('.') ? 1 : 0, 1), digits) > 0) {
        read_number(text);
      } else if (span_of(text.substr(0, 1), letters) > 0) {
        read_letters(text);
      } else if (!read_phrase(text)) {
        read_mark(text);
      }
    }
  }

  Lexemes take() {
    while (!lexemes_.empty() && lexemes_.back().text == ".") lexemes_.pop_back();
    const auto colon =
        std::ranges::find_if(lexemes_, [](const Lexeme& each) { return each.kind != Lexeme::Kind::letters; });
    if (colon != lexemes_.begin() && colon != lexemes_.end() && colon->text == ":" &&
        lower_case((colon - 1)->text) == "answer") {
      lexemes_.erase(lexemes_.begin(), colon + 1);
    }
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
    lexemes_.push_back({kind, std::move(text), std::exchange(spaced_, false), text_depth_ > 0});
  }

  /// The size of a separator before exactly three digits. In brackets a bare comma parts items, as in (1,500).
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
    add(Lexeme::Kind::number, std::move(number));
  }

  void read_letters(std::string_view& text) {
    std::string word(cut(text, span_of(text, letters)));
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

  /// Closes a brace. False if it was a plain group's.
  bool close_font() {
    if (braces_.empty()) return false;
    const Brace brace = braces_.back();
    braces_.pop_back();
    if (brace == Brace::text_font) --text_depth_;
    return brace != Brace::group;
  }

  bool commas_group_;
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
  Lexer lexer(commas_group);
  const std::size_t emphasis_end = text.starts_with("**") ? text.find("**", 2) : std::string_view::npos;
  if (emphasis_end != std::string_view::npos) {
    lexer.read(text.substr(2, emphasis_end - 2));
    text.remove_prefix(emphasis_end + 2);
  } else {
    text.remove_prefix(span_of(text, " \t\r\n*`"));
  }
  lexer.read(text.substr(0, text.find_last_not_of(" \t\r\n*`.") + 1));
  return lexer.take();
}

std::string spelling(const Lexemes& lexemes) {
  std::string text;
  for (const Lexeme& lexeme : lexemes) {
    text +=
        (lexeme.kind == Lexeme::Kind::letters && lexeme.text.size() > 1 ? lower_case(lexeme.text) : lexeme.text) + ' ';
  }
  return text;
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

bool is_function(std::string_view command) {
  static const Names functions{"\\sin",    "\\cos",  "\\tan",  "\\cot",  "\\sec", "\\csc", "\\arcsin", "\\arccos",
                               "\\arctan", "\\sinh", "\\cosh", "\\tanh", "\\exp", "\\ln",  "\\log"};
  return functions.contains(command);
}

}  // namespace troupe::math
