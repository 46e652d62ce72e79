#include "apps/tinker/fields.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cstring>
#include <limits>
#include <string_view>

#include "engines/http/http_server.h"
#include "engines/support/error.h"
#include "engines/support/open_folder.h"

namespace troupe::tinker {
namespace {

/// The length limit for text that the server stores: a name, an id or a model's metadata.
constexpr std::size_t longest_text = 1 << 16;

/// The numbers of a list in which `parse_body` has packed runs. `other` converts any item that is no run.
template <class Number, class Convert>
std::vector<Number> numbers_in(const Json& list, Convert other) {
  std::size_t count = 0;
  for (const Json& item : list) count += item.is_binary() ? item.get_binary().size() / sizeof(float) : 1;
  std::vector<Number> all;
  all.reserve(count);
  for (const Json& item : list) {
    if (!item.is_binary()) {
      all.push_back(other(item));
      continue;
    }
    std::vector<float> run(item.get_binary().size() / sizeof(float));
    std::memcpy(run.data(), item.get_binary().data(), item.get_binary().size());
    all.insert(all.end(), run.begin(), run.end());
  }
  return all;
}

std::size_t digest_of(const Json& value) {
  const std::hash<std::string_view> hash;
  if (value.is_binary())
    return hash({reinterpret_cast<const char*>(value.get_binary().data()), value.get_binary().size()});
  if (value.is_string()) return hash(value.get_ref<const std::string&>()) + 1;
  if (value.is_primitive()) return hash(to_text(value));
  std::size_t digest = hash(value.type_name());
  for (const auto& member : value.items()) {
    digest = hash(fmt::format("{} {} {}", digest, hash(member.key()), digest_of(member.value())));
  }
  return digest;
}

}  // namespace

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string for_client(const std::string& message) {
  constexpr std::size_t end_bytes = 1000;
  if (message.size() <= 2 * end_bytes) return with_real_paths(message);
  return with_real_paths(message.substr(0, end_bytes) + " ... " + message.substr(message.size() - end_bytes));
}

HttpResponse http_error(int status, const std::string& text) {
  return {.status = status, .body = to_text({{"detail", for_client(text)}})};
}

Field Field::parse(const std::string& body) {
  const auto root = std::make_shared<const Json>(parse_body(body));
  if (!root->is_object()) throw InputError("the body must be a JSON object");
  return {root, ""};
}

void Field::refuse(const std::string& problem) const {
  throw InputError(name_ + " " + problem);
}

const Json& Field::value() const {
  if (!value_) refuse("is required");
  return *value_;
}

const Json& Field::list() const {
  if (!value().is_array()) refuse("must be a list");
  return *value_;
}

Field Field::operator[](const std::string& name) const {
  Field member(nullptr, name_.empty() ? name : name_ + "." + name);
  if (!value_) return member;
  if (!value_->is_object()) refuse("must be an object");
  if (const auto found = value_->find(name); found != value_->end() && !found->is_null()) {
    member.value_ = std::shared_ptr<const Json>(value_, &*found);
  }
  return member;
}

bool Field::is_text() const {
  return value_ && value_->is_string();
}

std::string Field::text() const {
  if (!value().is_string()) refuse("must be text");
  if (value_->get_ref<const std::string&>().size() > longest_text)
    refuse(fmt::format("is longer than {} bytes", longest_text));
  return value_->get<std::string>();
}

std::optional<std::string> Field::optional_text() const {
  return value_ ? std::optional(text()) : std::nullopt;
}

bool Field::flag(bool otherwise) const {
  if (!value_) return otherwise;
  if (!value_->is_boolean()) refuse("must be true or false");
  return value_->get<bool>();
}

double Field::number() const {
  if (!value().is_number()) refuse("must be a number");
  return value_->get<double>();
}

std::int64_t Field::whole(std::int64_t low, std::int64_t high) const {
  if (value().is_number_integer()) {
    const auto number = value_->get<std::int64_t>();
    if (number >= low && number <= high && (number >= 0 || !value_->is_number_unsigned())) return number;
  }
  refuse(fmt::format("must be a whole number from {}{}", low, high == INT64_MAX ? "" : fmt::format(" to {}", high)));
}

std::uint64_t Field::bits() const {
  if (!value().is_number_integer()) refuse("must be a whole number of at most 64 bits");
  return value_->get<std::uint64_t>();
}

std::vector<Field> Field::items() const {
  std::vector<Field> all;
  for (const Json& item : list()) {
    all.push_back({std::shared_ptr<const Json>(value_, &item), fmt::format("{}[{}]", name_, all.size())});
  }
  return all;
}

std::vector<float> Field::floats() const {
  return numbers_in<float>(list(), [this](const Json& item) {
    if (!item.is_number()) refuse("must be a flat list of numbers");
    return item.get<float>();
  });
}

std::vector<Token> Field::tokens() const {
  return numbers_in<Token>(list(), [this](const Json& item) {
    if (!item.is_number()) refuse("must be a flat list of numbers");
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() > std::numeric_limits<Token>::max()) {
      refuse("holds " + to_text(item) + ", which is outside the vocabulary");
    }
    return item.get<Token>();
  });
}

std::map<std::string, Field> Field::members() const {
  std::map<std::string, Field> all;
  if (!value_) return all;
  if (!value_->is_object()) refuse("must be an object");
  for (const auto& entry : value_->items()) {
    if (Field member = (*this)[entry.key()]) all.emplace(entry.key(), std::move(member));
  }
  return all;
}

std::map<std::string, std::string> Field::texts() const {
  if (value_ && to_text(*value_).size() > longest_text) refuse(fmt::format("is longer than {} bytes", longest_text));
  std::map<std::string, std::string> all;
  for (const auto& [name, member] : members()) all[name] = member.is_text() ? member.text() : to_text(*member.value_);
  return all;
}

std::size_t Field::fingerprint(const std::string& except) const {
  std::size_t digest = 0;
  for (const auto& member : value().items()) {
    if (member.key() == except || member.value().is_null()) continue;
    digest = std::hash<std::string>()(fmt::format("{} {} {}", digest, member.key(), digest_of(member.value())));
  }
  return digest;
}

void Field::require_unused() const {
  if (!value_ || value_->empty() || *value_ == Json("") || *value_ == Json(false) || *value_ == Json(0)) return;
  refuse("is not supported by this server");
}

void Field::require(const std::string& wanted) const {
  if (value_ && text() != wanted) refuse("is '" + text() + "', and this server supports only '" + wanted + "'");
}

}  // namespace troupe::tinker
