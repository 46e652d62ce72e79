#pragma once

#include <string>
#include <string_view>

#include "engines/text/jinja/object.h"
#include "engines/text/jinja/value.h"

/// What a template can use without defining it. An unknown filter or test throws InputError.
namespace troupe::jinja {

using Builtin = Value (*)(const Value& subject, const Arguments& arguments);

/// `subject | name(arguments)`
Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);

/// The filters over lists and mappings. Null if `name` is not one of them.
Builtin find_list_filter(std::string_view name);

/// `subject is name(arguments)`
bool apply_test(const std::string& name, const Value& subject, const Arguments& arguments);

/// A method of Python's `str`, `list` or `dict`. Null if `subject` has none of that name.
Builtin find_method(const Value& subject, std::string_view name);

/// Adds `range`, `dict`, `namespace`, `raise_exception` and `strftime_now`, where the names are free.
void add_globals(Variables& variables, Heap& heap);

}  // namespace troupe::jinja
