#include <algorithm>
#include <functional>
#include <map>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"
#include "engines/text/jinja/strings.h"

namespace troupe::jinja {
namespace {

/// Follows a path such as "function.name" or "0". None stands for the item itself.
Value follow(Value item, const Value& path) {
  if (path.is_none()) return item;
  if (!path.is_string()) return get_item(item, path);
  for (const std::string_view step : split(path.string(), ".", -1)) {
    const bool is_index = !step.empty() && step.find_first_not_of("0123456789") == std::string_view::npos;
    item = get_item(item, is_index ? apply_filter("int", step, {}) : Value(step));
  }
  return item;
}

/// Pairs of (comparison key, item).
Entries with_keys(const Items& items, const Value& path, const Value& case_sensitive) {
  Entries keyed;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    keyed.emplace_back(key.is_string() && !case_sensitive.truthy() ? Value(lower(key.string())) : key, item);
  }
  return keyed;
}

Items sort_by_key(Entries keyed, const Value& reverse) {
  std::ranges::stable_sort(keyed, [&](const auto& left, const auto& right) {
    return left.first != right.first && (reverse.truthy() ? right.first < left.first : left.first < right.first);
  });
  Items items;
  for (const auto& entry : keyed) items.push_back(entry.second);
  return items;
}

Value sorted(const Value& subject, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", nullptr}});
  if (path.is_string() && path.string().find(',') != std::string::npos) {
    throw InputError("sorting by several attributes is not supported");
  }
  return sort_by_key(with_keys(subject.iterate(), path, case_sensitive), reverse);
}

Value sorted_pairs(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  return sort_by_key(with_keys(entry_pairs(subject.entries()), by.string() == "key" ? 0 : 1, case_sensitive), reverse);
}

template <bool largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", nullptr}});
  return get_item(sort_by_key(with_keys(subject.iterate(), path, case_sensitive), largest), 0);
}

Value unique(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", nullptr}});
  Items seen;
  Items kept;
  for (const auto& [key, item] : with_keys(subject.iterate(), path, case_sensitive)) {
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.push_back(key);
    kept.push_back(item);
  }
  return {std::move(kept), ListKind::generator};
}

/// Takes the first positional argument, so that the rest can be passed on.
Value shift(Arguments& arguments) {
  if (arguments.positional.empty()) throw InputError("the filter needs another argument");
  Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

/// Jinja's map and select filters take any false value, none included, as empty.
Items items_if_true(const Value& subject) {
  return subject.truthy() ? subject.iterate() : Items();
}

template <bool keep, bool by_attribute>
Value selected(const Value& subject, const Arguments& arguments) {
  Arguments rest = arguments;
  const Value path = by_attribute ? shift(rest) : Value(nullptr);
  const Value test = rest.positional.empty() ? Value() : shift(rest);
  Items items = items_if_true(subject);
  std::erase_if(items, [&](const Value& item) {
    const Value tested = follow(item, path);
    return keep != (test.is_undefined() ? tested.truthy() : apply_test(test.string(), tested, rest));
  });
  return {std::move(items), ListKind::generator};
}

Value mapped(const Value& subject, const Arguments& arguments) {
  Items items = items_if_true(subject);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", nullptr}});
    for (Value& item : items) {
      item = follow(item, path);
      if (item.is_undefined() && !fallback.is_none()) item = fallback;
    }
  } else {
    Arguments rest = arguments;
    const Value filter = shift(rest);
    for (std::size_t bytes = 0; Value& item : items) {
      item = apply_filter(filter.string(), item, rest);
      check_size(bytes += item.own_size());
    }
  }
  return {std::move(items), ListKind::generator};
}

Value joined(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", ""}, {"attribute", nullptr}});
  std::string result;
  for (bool later = false; const Value& item : subject.iterate()) {
    if (std::exchange(later, true)) result += to_text(separator);
    check_size(result.append(to_text(follow(item, path))).size());
  }
  return result;
}

Value summed(const Value& subject, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", nullptr}, {"start", 0}});
  for (const Value& item : subject.iterate()) total = calculate("+", total, follow(item, path));
  return total;
}

Value pairs(const Value& subject) {
  return {subject.is_undefined() ? Items() : entry_pairs(subject.entries()), ListKind::generator};
}

Value reversed_items(const Value& subject) {
  return get_slice(subject.is_string() ? subject : Value(subject.iterate(), ListKind::generator), nullptr, nullptr, -1);
}

template <int index>
Value item_at(const Value& subject) {
  return get_item(subject.iterate(), index);
}

template <auto apply>
Value plain(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return std::invoke(apply, subject);
}

}  // namespace

Builtin find_list_filter(std::string_view name) {
  static const std::map<std::string_view, Builtin> filters = {{"count", plain<&Value::length>},
                                                              {"dictsort", sorted_pairs},
                                                              {"first", plain<item_at<0>>},
                                                              {"items", plain<pairs>},
                                                              {"join", joined},
                                                              {"last", plain<item_at<-1>>},
                                                              {"length", plain<&Value::length>},
                                                              {"list", plain<&Value::iterate>},
                                                              {"map", mapped},
                                                              {"max", extreme<true>},
                                                              {"min", extreme<false>},
                                                              {"reject", selected<false, false>},
                                                              {"rejectattr", selected<false, true>},
                                                              {"reverse", plain<reversed_items>},
                                                              {"select", selected<true, false>},
                                                              {"selectattr", selected<true, true>},
                                                              {"sort", sorted},
                                                              {"sum", summed},
                                                              {"unique", unique}};
  const auto found = filters.find(name);
  return found == filters.end() ? nullptr : found->second;
}

}  // namespace troupe::jinja
