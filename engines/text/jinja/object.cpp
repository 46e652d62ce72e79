#include "engines/text/jinja/object.h"

#include "engines/support/error.h"
#include "engines/text/jinja/limit_error.h"

namespace troupe::jinja {
namespace {

constexpr std::size_t most_objects = 1'000'000;

class FunctionObject : public Object {
 public:
  explicit FunctionObject(Heap::Function function) : function_(std::move(function)) {}
  Value call(const Arguments& arguments) override { return function_(arguments); }

 private:
  Heap::Function function_;
};

class Namespace : public Object {
 public:
  explicit Namespace(Entries attributes) : attributes_(std::move(attributes)) {}

  Value attribute(const std::string& name) override {
    const Value* found = find_entry(attributes_, name);
    return found == nullptr ? Value::undefined(name) : *found;
  }
  void assign(const std::string& name, const Value& value) override { set_entry(attributes_, name, value); }

 private:
  Entries attributes_;
};

}  // namespace

Items Arguments::match(std::span<const Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    throw InputError("expected at most " + std::to_string(parameters.size()) + " arguments but found " +
                     std::to_string(positional.size()));
  }
  Items values = positional;
  const auto rest = parameters.subspan(positional.size());
  for (const Parameter& parameter : rest) values.push_back(parameter.fallback);
  for (const auto& [name, value] : named) {
    const auto parameter = std::ranges::find(rest, name.string(), &Parameter::name);
    if (parameter == rest.end()) throw InputError("unexpected argument '" + name.string() + "'");
    values[positional.size() + static_cast<std::size_t>(parameter - rest.begin())] = value;
  }
  return values;
}

Value Arguments::only(std::string_view name, const Value& fallback) const {
  return bind({{name, fallback}})[0];
}

void Arguments::expect_none() const {
  if (!positional.empty() || !named.empty()) throw InputError("expected no arguments");
}

Value Object::attribute(const std::string& name) {
  return Value::undefined(name);
}

void Object::assign(const std::string& name, const Value& /*value*/) {
  throw InputError("cannot set '" + name + "' on something that is not a namespace");
}

Value Object::call(const Arguments& /*arguments*/) {
  throw InputError("cannot call something that is not a function");
}

Value Heap::keep(std::unique_ptr<Object> object) {
  if (objects_.size() == most_objects) throw LimitError("the template makes too many loops, macros and namespaces");
  return objects_.emplace_back(std::move(object)).get();
}

Value Heap::make_function(Function function) {
  return keep(std::make_unique<FunctionObject>(std::move(function)));
}

Value Heap::make_namespace(Entries attributes) {
  return keep(std::make_unique<Namespace>(std::move(attributes)));
}

}  // namespace troupe::jinja
