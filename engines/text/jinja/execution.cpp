#include <utility>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/evaluator.h"
#include "engines/text/jinja/limit_error.h"
#include "engines/text/jinja/loop.h"
#include "engines/text/jinja/printing.h"

namespace troupe::jinja {
namespace {

constexpr int deepest_recursion = 600;
constexpr std::size_t most_steps = 20'000'000;
constexpr std::size_t bytes_per_step = 64;

}  // namespace

std::string Evaluator::render(const Block& program, Variables variables, RenderOptions options) {
  Evaluator evaluator;
  evaluator.options_ = options;
  add_globals(variables, evaluator.heap_);
  try {
    evaluator.run(program, std::make_shared<Scope>(Scope{nullptr, std::move(variables)}), evaluator.output_);
    return std::move(evaluator.output_);
  } catch (const InputError& error) {
    reword(error, "line " + std::to_string(evaluator.line_) + ": " + error.what());
  }
}

void Evaluator::enter() {
  if (++depth_ > deepest_recursion) throw InputError("the template recurses too deeply");
  spend(1);
}

void Evaluator::spend(std::size_t steps) {
  steps_ += steps;
  if (steps_ > most_steps) throw LimitError("the template does too much work");
}

Value Evaluator::charged(Value made) {
  spend(made.own_size() / bytes_per_step);
  return made;
}

std::string Evaluator::capture(const Block& block, const ScopePointer& scope) {
  std::string out;
  run(block, scope, out);
  return out;
}

Evaluator::Flow Evaluator::run(const Block& block, const ScopePointer& scope, std::string& out) {
  enter();
  Flow flow = Flow::onward;
  for (const Statement& statement : block) {
    flow = run(statement, scope, out);
    if (flow != Flow::onward) break;
  }
  leave();
  return flow;
}

Evaluator::Flow Evaluator::run(const Statement& statement, const ScopePointer& scope, std::string& out) {
  const auto& expressions = statement.expressions;
  if (!expressions.empty()) line_ = expressions.front().line;
  switch (statement.kind) {
    case Statement::Kind::print:
      print(expressions[0], *scope, out);
      break;
    case Statement::Kind::assign:
      assign(expressions[0], evaluate(expressions[1], *scope), *scope);
      break;
    case Statement::Kind::capture:
      assign(expressions[0], charged(capture(statement.blocks[0], inside(scope))), *scope);
      break;
    case Statement::Kind::macro: {
      const auto call = [this, &statement, scope](const Arguments& given) {
        return call_macro(statement, scope, given);
      };
      assign(expressions[0], heap_.make_function(call), *scope);
      break;
    }
    case Statement::Kind::generation:
      run_generation(statement.blocks[0], inside(scope), out);
      break;
    case Statement::Kind::branch:
      return run_branch(statement, scope, out);
    case Statement::Kind::loop:
      return run_loop(statement, scope, out);
    case Statement::Kind::break_loop:
      return Flow::break_loop;
    case Statement::Kind::continue_loop:
      return Flow::continue_loop;
  }
  return Flow::onward;
}

void Evaluator::print(const Expression& expression, const Scope& scope, std::string& out) {
  const Value value = evaluate(expression, scope, /*required=*/options_.strict);
  // `{{ x if y }}` is meant to print nothing.
  if (options_.strict && value.is_undefined() && expression.kind != Expression::Kind::conditional) {
    value.reject("something to print");
  }
  const std::size_t before = out.size();
  out += value.is_string() ? std::string_view(value.string()) : std::string_view(to_text(value));
  check_size(out.size());
  spend((out.size() - before) / bytes_per_step);
}

void Evaluator::run_generation(const Block& block, const ScopePointer& scope, std::string& out) {
  // As in transformers, a block inside a macro counts from the end of the output so far.
  const std::size_t begin = output_.size();
  const std::size_t before = out.size();
  run(block, scope, out);
  if (options_.trace != nullptr) options_.trace->generated.push_back({begin, begin + out.size() - before});
}

Evaluator::Flow Evaluator::run_branch(const Statement& branch, const ScopePointer& scope, std::string& out) {
  std::size_t chosen = 0;
  while (chosen < branch.expressions.size() && !evaluate(branch.expressions[chosen], *scope).truthy()) ++chosen;
  return chosen < branch.blocks.size() ? run(branch.blocks[chosen], scope, out) : Flow::onward;
}

Evaluator::Flow Evaluator::run_loop(const Statement& loop, const ScopePointer& scope, std::string& out) {
  const auto scope_with = [this, &loop, scope](const Value& item) {
    ScopePointer inner = inside(scope);
    assign(loop.expressions[0], item, *inner);
    return inner;
  };
  Loop::Condition condition;
  if (loop.expressions.size() > 2) {
    condition = [this, &loop, scope_with](const Value& item) {
      return evaluate(loop.expressions[2], *scope_with(item)).truthy();
    };
  }
  Items items = evaluate(loop.expressions[1], *scope).iterate();
  spend(items.size());
  auto owned = std::make_unique<Loop>(std::move(items), std::move(condition), heap_);
  Loop& state = *owned;
  const Value variable = heap_.keep(std::move(owned));

  // Jinja runs the `else` unless the body has run to its end at least once.
  bool completed_once = false;
  while (state.advance()) {
    const ScopePointer inner = scope_with(state.current());
    inner->variables["loop"] = variable;
    const Value item = state.current();
    const std::size_t begin = output_.size();
    const Flow flow = run(loop.blocks[0], inner, out);
    if (options_.trace != nullptr && item.is_dict() && output_.size() > begin) {
      options_.trace->passes[&item.entries()] = {begin, output_.size()};
    }
    completed_once = completed_once || flow == Flow::onward;
    if (flow == Flow::break_loop) break;
  }
  return completed_once ? Flow::onward : run(loop.blocks[1], inside(scope), out);
}

Value Evaluator::call_macro(const Statement& macro, const ScopePointer& outer, const Arguments& arguments) {
  std::vector<Parameter> parameters;
  parameters.reserve(macro.parameters.size());
  for (const std::string& name : macro.parameters) parameters.push_back({name});
  const Items values = arguments.match(parameters);

  const ScopePointer scope = inside(outer);
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::string& name = macro.parameters[index];
    const bool given = index < arguments.positional.size() || find_entry(arguments.named, name) != nullptr;
    scope->variables.insert_or_assign(name, given ? values[index] : evaluate(macro.expressions[index + 1], *scope));
  }
  return capture(macro.blocks[0], scope);
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Expression::Kind::variable) {
    scope.variables.insert_or_assign(target.name, value);
  } else if (target.kind == Expression::Kind::attribute) {
    evaluate(target.operands[0], scope).object().assign(target.name, value);
  } else {
    const Items items = value.iterate();
    if (items.size() != target.operands.size()) {
      throw InputError("expected " + std::to_string(target.operands.size()) + " values to unpack but found " +
                       std::to_string(items.size()));
    }
    for (std::size_t index = 0; index < items.size(); ++index) assign(target.operands[index], items[index], scope);
  }
}

}  // namespace troupe::jinja
