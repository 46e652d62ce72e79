#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engines/text/jinja/value.h"

namespace troupe::jinja {

struct Expression {
  enum class Kind : std::uint8_t {
    constant,     ///< value
    variable,     ///< name
    list,         ///< [operands]
    tuple,        ///< (operands)
    dict,         ///< {operands[0]: operands[1], ...}
    attribute,    ///< operands[0].name
    item,         ///< operands[0][operands[1]]
    slice,        ///< operands[0][operands[1]:operands[2]:operands[3]]
    call,         ///< operands[0](the other operands); `labels` name the last ones, or are "**"
    filter,       ///< operands[0] | name(the other operands), likewise
    test,         ///< operands[0] is name(the other operands), likewise
    arithmetic,   ///< operands[0] name operands[1]
    comparison,   ///< operands[0] labels[0] operands[1] labels[1] ...
    negation,     ///< not operands[0]
    conjunction,  ///< operands[0] and operands[1]
    disjunction,  ///< operands[0] or operands[1]
    conditional,  ///< operands[0] if operands[1] else operands[2]
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 0;  ///< The height of this subtree, which the parser bounds.
  std::string name;
  Value value;
  std::vector<Expression> operands;
  std::vector<std::string> labels;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : std::uint8_t {
    print,       ///< expressions[0]
    branch,      ///< The block of the first true expression; one block more is the `else`.
    loop,        ///< for expressions[0] in expressions[1] if expressions[2]: blocks[0], else blocks[1]
    assign,      ///< set expressions[0] = expressions[1]
    capture,     ///< set expressions[0] to the output of blocks[0]
    macro,       ///< expressions[0](parameters): blocks[0]; the other expressions are the parameters' defaults
    generation,  ///< blocks[0], with variables of its own
    break_loop,
    continue_loop,
  };

  Kind kind;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::vector<std::string> parameters;
};

}  // namespace troupe::jinja
