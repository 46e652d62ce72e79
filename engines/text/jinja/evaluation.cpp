#include <set>
#include <utility>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/evaluator.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

namespace troupe::jinja {
namespace {

Value make_dict(const Items& keys_and_values) {
  Entries entries;
  for (std::size_t index = 0; index < keys_and_values.size(); index += 2) {
    set_entry(entries, keys_and_values[index], keys_and_values[index + 1]);
  }
  return entries;
}

/// None for text that the filter `float` or `int` cannot read.
Value read_number(const std::string& filter, const Value& text) {
  return apply_filter(filter, text, {.positional = {Value(nullptr)}});
}

/// These would print a missing field as `None`, or as nothing.
bool makes_text(const std::string& filter) {
  static const std::set<std::string> filters{"capitalize", "e",    "escape", "indent", "join", "lower",
                                             "replace",    "safe", "string", "title",  "trim", "upper"};
  return filters.contains(filter);
}

/// A filter or method of these names may put its arguments into its text.
bool prints_arguments(const std::string& name) {
  return name == "format" || name == "join" || name == "replace";
}

/// For a value that is printed only if a format names it, or whose items are what is printed.
Value printed_strictly(const Value& value) {
  if (!value.is_list()) return value.unprintable();
  Items items;
  for (const Value& item : value.items()) items.push_back(item.unprintable());
  return {std::move(items), value.list_kind()};
}

/// CSV cells are text, which `*` would repeat and `+` would concatenate.
void refuse_arithmetic_on_text(const Expression& sum, const Items& operands) {
  const auto is_digits = [&](std::size_t side) {
    return sum.operands[side].kind != Expression::Kind::constant && operands[side].is_string() &&
           operands[side].string().find_first_of("0123456789") != std::string::npos &&
           !read_number("float", operands[side]).is_none();
  };
  if (sum.name == "*" ? is_digits(0) || is_digits(1) : sum.name == "+" && is_digits(0) && is_digits(1)) {
    throw InputError("'" + operands[is_digits(0) ? 0 : 1].string() +
                     "' is text; convert it with | int or | float, or join texts with ~");
  }
}

}  // namespace

Value Evaluator::evaluate(const Expression& expression, const Scope& scope, bool required) {
  const int outer_line = std::exchange(line_, expression.line);
  enter();
  Value value = compute(expression, scope, required);
  if (required && value.is_missing()) value.reject("something to print");
  leave();
  line_ = outer_line;
  return value;
}

Value Evaluator::compute(const Expression& expression, const Scope& scope, bool required) {
  const auto operand = [&](std::size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case Expression::Kind::constant:
      return expression.value;
    case Expression::Kind::variable:
      for (const Scope* holder = &scope; holder != nullptr; holder = holder->parent.get()) {
        if (const auto found = holder->variables.find(expression.name); found != holder->variables.end())
          return found->second;
      }
      return Value::undefined(expression.name);
    case Expression::Kind::attribute:
      return get_attribute(operand(0), expression.name);
    case Expression::Kind::item: {
      const Value container = scanned(operand(0));
      const Value key = operand(1);
      Value item = get_item(container, key);
      return item.is_undefined() && key.is_string() ? get_attribute(container, key.string()) : std::move(item);
    }
    case Expression::Kind::test: {
      const Value subject = scanned(operand(0));
      return apply_test(expression.name, subject, evaluate_arguments(expression, scope));
    }
    case Expression::Kind::comparison:
      return evaluate_comparison(expression, scope);
    case Expression::Kind::negation:
      return !operand(0).truthy();
    case Expression::Kind::conjunction:
    case Expression::Kind::disjunction: {
      Value left = operand(0);
      const bool is_or = expression.kind == Expression::Kind::disjunction;
      return left.truthy() == is_or ? std::move(left) : evaluate(expression.operands[1], scope, required && is_or);
    }
    case Expression::Kind::conditional:
      return evaluate(expression.operands[operand(1).truthy() ? 0 : 2], scope, required);
    default:
      return charged(construct(expression, scope, required));
  }
}

Value Evaluator::construct(const Expression& expression, const Scope& scope, bool required) {
  if (expression.kind == Expression::Kind::call) return evaluate_call(expression, scope, required);
  if (expression.kind == Expression::Kind::filter) {
    const Value subject = scanned(evaluate(expression.operands[0], scope, required && makes_text(expression.name)));
    const bool converts = (expression.name == "float" || expression.name == "int") && expression.operands.size() == 1;
    if (options_.strict && converts && read_number(expression.name, subject).is_none()) {
      throw InputError("'" + to_text(subject) + "' is not a number; write it with digits and a decimal point");
    }
    return apply_filter(expression.name, required && expression.name == "join" ? printed_strictly(subject) : subject,
                        evaluate_arguments(expression, scope, required && prints_arguments(expression.name)));
  }
  Items operands = evaluate_operands(
      expression, scope, required && (expression.name == "~" || expression.name == "+" || expression.name == "%"));
  if (expression.kind == Expression::Kind::arithmetic) {
    if (required && expression.name == "%") operands[1] = charged(printed_strictly(operands[1]));
    if (options_.strict) refuse_arithmetic_on_text(expression, operands);
    return calculate(expression.name, operands[0], operands[1]);
  }
  if (expression.kind == Expression::Kind::slice) return get_slice(operands[0], operands[1], operands[2], operands[3]);
  if (expression.kind == Expression::Kind::dict) return make_dict(operands);
  return {std::move(operands), expression.kind == Expression::Kind::tuple ? ListKind::tuple : ListKind::list};
}

Items Evaluator::evaluate_operands(const Expression& expression, const Scope& scope, bool required) {
  Items values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(scanned(evaluate(operand, scope, required)));
  return values;
}

Arguments Evaluator::evaluate_arguments(const Expression& call, const Scope& scope, bool printed) {
  Arguments arguments;
  const std::size_t first_named = call.operands.size() - call.labels.size();
  for (std::size_t index = 1; index < call.operands.size(); ++index) {
    Value value = evaluate(call.operands[index], scope);
    if (printed) value = charged(printed_strictly(value));
    if (index < first_named) {
      arguments.positional.push_back(std::move(value));
    } else if (const std::string& label = call.labels[index - first_named]; label == "**") {
      arguments.named.insert(arguments.named.end(), value.entries().begin(), value.entries().end());
    } else {
      arguments.named.emplace_back(label, std::move(value));
    }
  }
  return arguments;
}

Value Evaluator::evaluate_call(const Expression& call, const Scope& scope, bool required) {
  const Expression& callee = call.operands[0];
  if (callee.kind != Expression::Kind::attribute)
    return evaluate(callee, scope).object().call(evaluate_arguments(call, scope));
  // Calling a method directly saves making an object of it.
  const Value subject = charged(evaluate(callee.operands[0], scope, required));
  const Arguments arguments = evaluate_arguments(call, scope, required && prints_arguments(callee.name));
  const Builtin method = find_method(subject, callee.name);
  return method != nullptr ? method(subject, arguments) : get_item(subject, callee.name).object().call(arguments);
}

bool Evaluator::evaluate_comparison(const Expression& chain, const Scope& scope) {
  Value left = evaluate(chain.operands[0], scope);
  for (std::size_t index = 0; index < chain.labels.size(); ++index) {
    Value right = charged(evaluate(chain.operands[index + 1], scope));
    if (!compare(chain.labels[index], left, right)) return false;
    left = std::move(right);
  }
  return true;
}

// As in Jinja, a method hides an item of the same name.
Value Evaluator::get_attribute(const Value& subject, const std::string& name) {
  const Builtin method = find_method(subject, name);
  if (method == nullptr) return get_item(subject, name);
  return heap_.make_function([method, subject](const Arguments& arguments) { return method(subject, arguments); });
}

}  // namespace troupe::jinja
