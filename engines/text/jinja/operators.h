#pragma once

#include <string_view>

#include "engines/text/jinja/value.h"

namespace troupe::jinja {

/// `symbol` is one of + - * / // % ** ~
Value calculate(std::string_view symbol, const Value& left, const Value& right);

/// `symbol` is one of == != < <= > >= in, or "not in".
bool compare(std::string_view symbol, const Value& left, const Value& right);

/// `container[key]`, which is undefined if there is no such item.
Value get_item(const Value& container, const Value& key);

/// `container[start:stop:step]`, where none stands for a bound that was left out.
Value get_slice(const Value& container, const Value& start, const Value& stop, const Value& step);

}  // namespace troupe::jinja
