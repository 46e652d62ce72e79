#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engines/text/jinja/value.h"

namespace troupe::jinja {

struct Parameter {
  std::string_view name;
  Value fallback;
};

struct Arguments {
  Items positional;
  Entries named;

  /// Matches the arguments to `parameters` as Python does. One that fits no parameter throws InputError.
  [[nodiscard]] Items match(std::span<const Parameter> parameters) const;

  /// The same, for structured bindings: `auto [old, count] = arguments.bind({{"old"}, {"count", -1}})`.
  template <std::size_t count>
  [[nodiscard]] std::array<Value, count> bind(const Parameter (&parameters)[count]) const {  // NOLINT(*-c-arrays)
    std::array<Value, count> values;
    std::ranges::move(match(parameters), values.begin());
    return values;
  }

  [[nodiscard]] Value only(std::string_view name, const Value& fallback = {}) const;
  void expect_none() const;
};

/// A value with behaviour of its own: a function, a namespace or a loop. What it cannot do throws InputError.
class Object {
 public:
  virtual ~Object() = default;
  virtual Value attribute(const std::string& name);
  virtual void assign(const std::string& name, const Value& value);
  virtual Value call(const Arguments& arguments);
};

/// Owns the objects of one rendering.
class Heap {
 public:
  using Function = std::function<Value(const Arguments&)>;

  Value keep(std::unique_ptr<Object> object);
  Value make_function(Function function);
  Value make_namespace(Entries attributes);

 private:
  std::vector<std::unique_ptr<Object>> objects_;
};

}  // namespace troupe::jinja
