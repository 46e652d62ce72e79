#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace troupe::jinja {

class Object;
class Value;

using Items = std::vector<Value>;
using Entries = std::vector<std::pair<Value, Value>>;  ///< In insertion order, as in a Python dict.
using Variables = std::map<std::string, Value, std::less<>>;

/// Python tells these apart: a tuple prints with parentheses, and a generator is true even when empty.
enum class ListKind : std::uint8_t { list, tuple, generator };

/// Throw InputError for a value that is too large or too deeply nested to handle safely.
void check_size(std::size_t bytes);
void check_depth(int depth);

struct Undefined {
  std::shared_ptr<const std::string> name;
  bool printable = true;
};

struct None {
  bool printable = true;
};

/// An immutable value that behaves as its Python counterpart does in Jinja. Copies share their contents.
/// Asking for the wrong type throws InputError.
class Value {
 public:
  Value();  ///< Undefined.
  Value(std::nullptr_t);
  Value(bool flag);
  Value(int number);
  Value(std::int64_t number);
  Value(double number);
  Value(const char* text);
  Value(std::string_view text);
  Value(std::string text);
  Value(Items items, ListKind kind = ListKind::list);
  Value(Entries entries);
  /// The evaluator owns every object, so values cannot form a cycle of ownership.
  Value(Object* object);

  /// `name` names the missing value in errors.
  static Value undefined(std::string name);
  /// Text that passed the `safe` filter: adding other text to it escapes that text.
  static Value markup(std::string text);

  /// The same value, but if it is missing, `to_text` refuses it.
  [[nodiscard]] Value unprintable() const;
  [[nodiscard]] bool is_printable() const;

  [[nodiscard]] bool is_undefined() const { return holds<Undefined>(); }
  [[nodiscard]] bool is_none() const { return holds<None>(); }
  /// None, or a variable or item that is not there. What `x if y` gives without an `else` is only undefined.
  [[nodiscard]] bool is_missing() const { return is_none() || (is_undefined() && std::get<Undefined>(data_).name); }
  [[nodiscard]] bool is_bool() const { return holds<bool>(); }
  /// True for booleans too, as in Python.
  [[nodiscard]] bool is_integer() const { return holds<std::int64_t>() || is_bool(); }
  [[nodiscard]] bool is_float() const { return holds<double>(); }
  [[nodiscard]] bool is_number() const { return is_integer() || is_float(); }
  [[nodiscard]] bool is_string() const { return holds<Shared<Text>>(); }
  [[nodiscard]] bool is_markup() const;
  [[nodiscard]] bool is_list() const { return holds<Shared<List>>(); }
  [[nodiscard]] bool is_dict() const { return holds<Shared<Dict>>(); }
  [[nodiscard]] bool is_object() const { return holds<Object*>(); }

  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const Items& items() const;
  [[nodiscard]] ListKind list_kind() const;
  [[nodiscard]] const Entries& entries() const;
  [[nodiscard]] Object& object() const;

  [[nodiscard]] bool truthy() const;
  [[nodiscard]] std::int64_t length() const;
  /// What a loop over this value visits.
  [[nodiscard]] Items iterate() const;
  /// Roughly the bytes that making this value took, leaving out what it shares.
  [[nodiscard]] std::size_t own_size() const;

  /// Throws InputError: `wanted` was needed, and this is something else.
  [[noreturn]] void reject(std::string_view wanted) const;

  bool operator==(const Value& other) const;
  bool operator<(const Value& other) const;

 private:
  template <typename T>
  using Shared = std::shared_ptr<const T>;
  struct Extent;
  struct Text;
  struct List;
  struct Dict;

  template <typename T>
  [[nodiscard]] bool holds() const {
    return std::holds_alternative<T>(data_);
  }
  [[nodiscard]] Extent extent() const;
  [[nodiscard]] std::string describe() const;

  std::variant<Undefined, None, bool, std::int64_t, double, Shared<Text>, Shared<List>, Shared<Dict>, Object*> data_;
};

/// Null if absent.
const Value* find_entry(const Entries& entries, const Value& key);
void set_entry(Entries& entries, const Value& key, const Value& value);

/// A list of (key, value) tuples.
Items entry_pairs(const Entries& entries);

}  // namespace troupe::jinja
