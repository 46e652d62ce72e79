#include "engines/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace troupe::jinja {
namespace {

constexpr int deepest_nesting = 100;
constexpr int tallest_expression = 300;

/// From the loosest binding to the tightest.
constexpr std::array<std::array<std::string_view, 4>, 4> arithmetic_levels = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};
constexpr std::array comparison_symbols = {"==", "!=", "<", "<=", ">", ">=", "in"};

}  // namespace

NestingGuard::NestingGuard(int& depth, int line) : depth_(depth) {
  if (depth_ == deepest_nesting) fail_at(line, "the template is nested too deeply");
  ++depth_;
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::symbol || lexeme.kind == Lexeme::Kind::name) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting("'" + std::string(word) + "'");
}

std::string ExpressionParser::expect_name() {
  if (peek().kind != Lexeme::Kind::name) fail_expecting("a name");
  return take().text;
}

void ExpressionParser::fail_expecting(const std::string& wanted) const {
  const std::string found = peek().kind == Lexeme::Kind::end ? "the end of the template" : "'" + peek().text + "'";
  fail_at(peek().line, "expected " + wanted + " but found " + found);
}

template <typename... Operands>
Expression ExpressionParser::make(Expression::Kind kind, std::string name, Operands&&... operands) const {
  const int line = lexemes_[std::clamp<std::size_t>(position_, 1, lexemes_.size()) - 1].line;
  Expression made{.kind = kind, .line = line, .name = std::move(name)};
  (add_operand(made, std::forward<Operands>(operands)), ...);
  return made;
}

void ExpressionParser::add_operand(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > tallest_expression) fail_at(peek().line, "the expression is too long");
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::constant(Value value) const {
  Expression made = make(Expression::Kind::constant, "");
  made.value = std::move(value);
  return made;
}

Expression ExpressionParser::expression_or_tuple(bool conditional) {
  Expression first = conditional ? expression() : disjunction();
  if (!at(",")) return first;
  Expression tuple = make(Expression::Kind::tuple, "", std::move(first));
  while (accept(",") && !at(")") && !at("}}") && !at("%}"))
    add_operand(tuple, conditional ? expression() : disjunction());
  return tuple;
}

Expression ExpressionParser::expression() {
  const NestingGuard guard = nest();
  Expression result = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    result = make(Expression::Kind::conditional, "", std::move(result), std::move(condition),
                  accept("else") ? expression() : constant({}));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) result = make(Expression::Kind::disjunction, "", std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) result = make(Expression::Kind::conjunction, "", std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const NestingGuard guard = nest();
  return make(Expression::Kind::negation, "", negation());
}

Expression ExpressionParser::comparison() {
  Expression chain = make(Expression::Kind::comparison, "", arithmetic(0));
  while (std::ranges::any_of(comparison_symbols, [&](const char* symbol) { return at(symbol); }) ||
         (at("not") && at("in", 1))) {
    const std::string prefix = accept("not") ? "not " : "";
    chain.labels.push_back(prefix + take().text);
    add_operand(chain, arithmetic(0));
  }
  return std::move(chain.labels.empty() ? chain.operands.front() : chain);
}

Expression ExpressionParser::arithmetic(std::size_t level) {
  if (level == arithmetic_levels.size()) return with_filters(signed_operand());
  Expression result = arithmetic(level + 1);
  while (std::ranges::any_of(arithmetic_levels[level], [&](std::string_view symbol) { return at(symbol); })) {
    const std::string& symbol = take().text;
    result = make(Expression::Kind::arithmetic, symbol, std::move(result), arithmetic(level + 1));
  }
  return result;
}

Expression ExpressionParser::signed_operand() {
  if (!at("-") && !at("+")) return with_accessors(primary());
  const NestingGuard guard = nest();
  const std::string& sign = take().text;
  return make(Expression::Kind::arithmetic, sign, constant(0), signed_operand());
}

Expression ExpressionParser::with_filters(Expression subject) {
  while (at("|") || at("is")) {
    if (accept("is")) {
      subject = test(std::move(subject));
    } else {
      expect("|");
      subject = make(Expression::Kind::filter, expect_name(), std::move(subject));
      if (at("(")) subject = with_arguments(std::move(subject));
    }
  }
  return subject;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression result = make(Expression::Kind::test, expect_name(), std::move(subject));
  const bool at_operand =
      peek().kind == Lexeme::Kind::symbol ? at("[") || at("{") : !at("else") && !at("or") && !at("and");
  if (at("(")) {
    result = with_arguments(std::move(result));
  } else if (at_operand) {
    add_operand(result, with_accessors(primary()));
  }
  return negated ? make(Expression::Kind::negation, "", std::move(result)) : std::move(result);
}

Expression ExpressionParser::with_accessors(Expression subject) {
  while (true) {
    if (accept(".")) {
      subject = peek().kind == Lexeme::Kind::integer
                    ? make(Expression::Kind::item, "", std::move(subject), number())
                    : make(Expression::Kind::attribute, expect_name(), std::move(subject));
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
      expect("]");
    } else if (at("(")) {
      subject = with_arguments(make(Expression::Kind::call, "", std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return at(":") || at("]") ? constant(nullptr) : expression(); };
  Expression start = at(":") ? constant(nullptr) : expression();
  if (!accept(":")) return make(Expression::Kind::item, "", std::move(subject), std::move(start));
  Expression stop = bound();
  return make(Expression::Kind::slice, "", std::move(subject), std::move(start), std::move(stop),
              accept(":") ? bound() : constant(nullptr));
}

Expression ExpressionParser::with_arguments(Expression call) {
  expect("(");
  while (!at(")")) {
    if (at("**")) {
      call.labels.push_back(take().text);
    } else if (at("=", 1)) {
      call.labels.push_back(expect_name());
      expect("=");
    } else if (!call.labels.empty()) {
      fail_expecting("a named argument");
    }
    add_operand(call, expression());
    if (!accept(",")) break;
  }
  expect(")");
  return call;
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return constant(true);
  if (accept("false") || accept("False")) return constant(false);
  if (accept("none") || accept("None")) return constant(nullptr);
  if (accept("[")) return collection(Expression::Kind::list, "]");
  if (accept("{")) return collection(Expression::Kind::dict, "}");
  if (accept("(")) {
    Expression inner = at(")") ? make(Expression::Kind::tuple, "") : expression_or_tuple();
    expect(")");
    return inner;
  }
  if (peek().kind == Lexeme::Kind::name) return make(Expression::Kind::variable, take().text);
  if (peek().kind == Lexeme::Kind::integer || peek().kind == Lexeme::Kind::decimal) return number();
  if (peek().kind != Lexeme::Kind::string) fail_expecting("an expression");
  std::string text;
  while (peek().kind == Lexeme::Kind::string) text += take().text;
  return constant(std::move(text));
}

Expression ExpressionParser::number() {
  const Lexeme& lexeme = take();
  const auto read = [&](auto number) -> Value {
    if (std::from_chars(lexeme.text.data(), lexeme.text.data() + lexeme.text.size(), number).ec != std::errc()) {
      fail_at(lexeme.line, "the number " + lexeme.text + " is out of range");
    }
    return number;
  };
  return constant(lexeme.kind == Lexeme::Kind::integer ? read(std::int64_t{0}) : read(0.0));
}

Expression ExpressionParser::collection(Expression::Kind kind, std::string_view closing) {
  Expression result = make(kind, "");
  while (!at(closing)) {
    add_operand(result, expression());
    if (kind == Expression::Kind::dict) {
      expect(":");
      add_operand(result, expression());
    }
    if (!accept(",")) break;
  }
  expect(closing);
  return result;
}

Expression ExpressionParser::target() {
  const NestingGuard guard = nest();
  Expression first = single_target();
  if (!at(",")) return first;
  Expression tuple = make(Expression::Kind::tuple, "", std::move(first));
  while (accept(",")) add_operand(tuple, single_target());
  return tuple;
}

Expression ExpressionParser::single_target() {
  if (accept("(")) {
    Expression inner = target();
    expect(")");
    return inner;
  }
  Expression variable = make(Expression::Kind::variable, expect_name());
  return accept(".") ? make(Expression::Kind::attribute, expect_name(), std::move(variable)) : std::move(variable);
}

}  // namespace troupe::jinja
