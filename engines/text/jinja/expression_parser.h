#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engines/text/jinja/lexer.h"
#include "engines/text/jinja/syntax.h"

namespace troupe::jinja {

/// Counts one level of recursion while it lives. Throws InputError at the limit, before the stack can overflow.
class NestingGuard {
 public:
  NestingGuard(int& depth, int line);
  NestingGuard(const NestingGuard&) = delete;
  NestingGuard& operator=(const NestingGuard&) = delete;
  ~NestingGuard() { --depth_; }

 private:
  int& depth_;
};

/// A cursor over lexemes that can read an expression, with Jinja's precedence. Mistakes throw InputError.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  [[nodiscard]] const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& take();
  /// These three take a symbol or a name.
  [[nodiscard]] bool at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string expect_name();
  [[noreturn]] void fail_expecting(const std::string& wanted) const;
  [[nodiscard]] NestingGuard nest() { return {depth_, peek().line}; }

  Expression expression();
  /// One expression, or several with commas between. Without `conditional`, a following `if` is left unread.
  Expression expression_or_tuple(bool conditional = true);
  /// What `set` or `for` assigns to: a name, a namespace's attribute, or a tuple of those.
  Expression target();
  [[nodiscard]] Expression constant(Value value) const;

 private:
  template <typename... Operands>
  Expression make(Expression::Kind kind, std::string name, Operands&&... operands) const;
  void add_operand(Expression& parent, Expression operand) const;

  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression arithmetic(std::size_t level);
  Expression signed_operand();
  Expression with_filters(Expression subject);
  Expression test(Expression subject);
  Expression with_accessors(Expression subject);
  Expression subscript(Expression subject);
  Expression with_arguments(Expression call);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression single_target();

  std::vector<Lexeme> lexemes_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace troupe::jinja
