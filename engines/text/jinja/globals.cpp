#include <array>
#include <ctime>

#include "engines/support/error.h"
#include "engines/text/jinja/builtins.h"
#include "engines/text/jinja/operators.h"
#include "engines/text/jinja/printing.h"

namespace troupe::jinja {
namespace {

constexpr std::size_t longest_range = 100'000;  // As in Jinja's sandbox.

Value range(const Arguments& arguments) {
  auto [next, stop, step] = arguments.bind({{"start"}, {"stop"}, {"step", 1}});
  if (arguments.positional.size() == 1) stop = std::exchange(next, 0);
  if (step.integer() == 0) throw InputError("a range's step cannot be zero");
  Items numbers;
  while (step.integer() > 0 ? next.integer() < stop.integer() : next.integer() > stop.integer()) {
    if (numbers.size() == longest_range) throw InputError("a range is longer than " + std::to_string(longest_range));
    numbers.push_back(std::exchange(next, calculate("+", next, step)));
  }
  return numbers;
}

/// The arguments of Python's `dict`: a mapping or a list of pairs, and then keywords.
Entries collect_entries(const Arguments& arguments) {
  const Value source = Arguments{.positional = arguments.positional}.only("mapping", Entries());
  Entries entries;
  for (const Value& pair : source.is_dict() ? entry_pairs(source.entries()) : source.iterate()) {
    set_entry(entries, get_item(pair, 0), get_item(pair, 1));
  }
  for (const auto& [name, value] : arguments.named) set_entry(entries, name, value);
  return entries;
}

Value raise_exception(const Arguments& arguments) {
  throw InputError(to_text(arguments.only("message")));
}

Value strftime_now(const Arguments& arguments) {
  const Value format = arguments.only("format");
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> buffer{};
  return std::string(buffer.data(), std::strftime(buffer.data(), buffer.size(), format.string().c_str(), &local));
}

}  // namespace

void add_globals(Variables& variables, Heap& heap) {
  const auto add = [&](const char* name, Heap::Function function) {
    variables.try_emplace(name, heap.make_function(std::move(function)));
  };
  add("range", range);
  add("dict", collect_entries);
  add("namespace", [&heap](const Arguments& arguments) { return heap.make_namespace(collect_entries(arguments)); });
  add("raise_exception", raise_exception);
  add("strftime_now", strftime_now);
}

}  // namespace troupe::jinja
