#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engines/text/jinja/object.h"
#include "engines/text/jinja/syntax.h"
#include "engines/text/unicode/text_span.h"

namespace troupe::jinja {

/// Where parts of the output came from.
struct Trace {
  std::vector<TextSpan> generated;  ///< The `generation` blocks.
  /// For a dict, the output of the last loop iteration over it that printed anything.
  std::unordered_map<const Entries*, TextSpan> passes;
};

struct RenderOptions {
  /// Makes it an error to print an undefined variable or none, to calculate with text, or to convert a non-number.
  bool strict = false;
  Trace* trace = nullptr;
};

/// The state of one rendering. Its recursion and its work are bounded.
class Evaluator {
 public:
  /// Throws InputError, naming the line.
  static std::string render(const Block& program, Variables variables, RenderOptions options);

 private:
  struct Scope {
    std::shared_ptr<const Scope> parent;
    Variables variables;
  };
  using ScopePointer = std::shared_ptr<Scope>;
  enum class Flow : std::uint8_t { onward, break_loop, continue_loop };

  static ScopePointer inside(const ScopePointer& parent) { return std::make_shared<Scope>(Scope{parent, {}}); }

  // An error ends the rendering, so nothing needs to `leave` after one.
  void enter();
  void leave() { --depth_; }
  void spend(std::size_t steps);
  /// Counts a new value's size as work, which bounds memory too.
  Value charged(Value made);
  /// The same for a text that is about to be searched or measured.
  Value scanned(Value read) { return read.is_string() ? charged(std::move(read)) : std::move(read); }

  // execution.cpp
  Flow run(const Block& block, const ScopePointer& scope, std::string& out);
  Flow run(const Statement& statement, const ScopePointer& scope, std::string& out);
  Flow run_branch(const Statement& branch, const ScopePointer& scope, std::string& out);
  Flow run_loop(const Statement& loop, const ScopePointer& scope, std::string& out);
  void print(const Expression& expression, const Scope& scope, std::string& out);
  void run_generation(const Block& block, const ScopePointer& scope, std::string& out);
  std::string capture(const Block& block, const ScopePointer& scope);
  Value call_macro(const Statement& macro, const ScopePointer& outer, const Arguments& arguments);
  void assign(const Expression& target, const Value& value, Scope& scope);

  // evaluation.cpp
  /// A `required` value is printed, so neither it nor a value that it is made from as text may be missing.
  Value evaluate(const Expression& expression, const Scope& scope, bool required = false);
  Value compute(const Expression& expression, const Scope& scope, bool required);
  Value construct(const Expression& expression, const Scope& scope, bool required);
  Items evaluate_operands(const Expression& expression, const Scope& scope, bool required);
  Arguments evaluate_arguments(const Expression& call, const Scope& scope, bool printed = false);
  Value evaluate_call(const Expression& call, const Scope& scope, bool required);
  bool evaluate_comparison(const Expression& chain, const Scope& scope);
  Value get_attribute(const Value& subject, const std::string& name);

  RenderOptions options_;
  std::string output_;
  Heap heap_;
  int line_ = 1;
  int depth_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace troupe::jinja
