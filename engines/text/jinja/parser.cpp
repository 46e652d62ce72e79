#include "engines/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "engines/text/jinja/expression_parser.h"

namespace troupe::jinja {
namespace {

using Tags = std::initializer_list<std::string_view>;

/// The function for a tag starts after the tag's name, and stops before the `%}` of its last part.
class Parser {
 public:
  explicit Parser(std::string_view source) : input_(lex(source)) {}

  /// Reads to the end of the template, or to the name of one of `closers`.
  Block block(Tags closers) {
    const NestingGuard guard = input_.nest();
    Block statements;
    while (input_.peek().kind != Lexeme::Kind::end) {
      if (!input_.accept("{%")) {
        statements.push_back(print());
        continue;
      }
      if (std::ranges::any_of(closers, [&](std::string_view closer) { return input_.at(closer); })) return statements;
      statements.push_back(tag());
      input_.expect("%}");
    }
    if (!std::empty(closers)) input_.fail_expecting("'" + std::string(*std::rbegin(closers)) + "'");
    return statements;
  }

 private:
  Block body(Tags closers) {
    input_.accept(":");
    input_.expect("%}");
    return block(closers);
  }

  /// A body that runs as a function of its own, so that `break` cannot leave it.
  Block detached_body(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block statements = body({closer});
    input_.expect(closer);
    in_loop_ = was_in_loop;
    return statements;
  }

  Statement print() {
    Statement statement{Statement::Kind::print};
    if (input_.accept("{{")) {
      statement.expressions.push_back(input_.expression_or_tuple());
      input_.expect("}}");
    } else {
      statement.expressions.push_back(input_.constant(input_.take().text));
    }
    return statement;
  }

  Statement tag() {
    const int line = input_.peek().line;
    const std::string name = input_.expect_name();
    if (name == "if") return branch();
    if (name == "for") return loop();
    if (name == "set") return assignment();
    if (name == "macro") return macro();
    if (name == "generation") return generation();
    if (name != "break" && name != "continue") fail_at(line, "the tag '" + name + "' is not supported here");
    if (!in_loop_) fail_at(line, "'" + name + "' is outside a loop");
    return {name == "break" ? Statement::Kind::break_loop : Statement::Kind::continue_loop};
  }

  Statement branch() {
    Statement statement{Statement::Kind::branch};
    do {
      statement.expressions.push_back(input_.expression_or_tuple(false));
      statement.blocks.push_back(body({"elif", "else", "endif"}));
    } while (input_.accept("elif"));
    if (input_.accept("else")) statement.blocks.push_back(body({"endif"}));
    input_.expect("endif");
    return statement;
  }

  Statement loop() {
    Statement statement{Statement::Kind::loop};
    statement.expressions.push_back(input_.target());
    input_.expect("in");
    statement.expressions.push_back(input_.expression_or_tuple(false));
    if (input_.accept("if")) statement.expressions.push_back(input_.expression());
    const bool was_in_loop = std::exchange(in_loop_, true);
    statement.blocks.push_back(body({"else", "endfor"}));
    in_loop_ = was_in_loop;
    statement.blocks.push_back(input_.accept("else") ? body({"endfor"}) : Block());
    input_.expect("endfor");
    return statement;
  }

  Statement assignment() {
    Statement statement{Statement::Kind::assign};
    statement.expressions.push_back(input_.target());
    if (input_.accept("=")) {
      statement.expressions.push_back(input_.expression_or_tuple());
    } else {
      statement.kind = Statement::Kind::capture;
      statement.blocks.push_back(detached_body("endset"));
    }
    return statement;
  }

  Statement macro() {
    Statement statement{Statement::Kind::macro};
    statement.expressions.push_back(input_.target());
    input_.expect("(");
    while (!input_.at(")")) {
      const std::string& name = statement.parameters.emplace_back(input_.expect_name());
      statement.expressions.push_back(input_.accept("=") ? input_.expression()
                                                         : input_.constant(Value::undefined(name)));
      if (!input_.accept(",")) break;
    }
    input_.expect(")");
    statement.blocks.push_back(detached_body("endmacro"));
    return statement;
  }

  /// transformers' tag that marks what the assistant wrote. It does not change the text.
  Statement generation() {
    Statement statement{Statement::Kind::generation};
    statement.blocks.push_back(detached_body("endgeneration"));
    return statement;
  }

  ExpressionParser input_;
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) {
  constexpr std::size_t longest_source = 4U << 20U;
  if (source.size() > longest_source) fail_at(1, "the template is longer than 4 MiB");
  return Parser(source).block({});
}

}  // namespace troupe::jinja
