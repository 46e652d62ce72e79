#include "apps/tinker/fields.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <limits>

#include "apps/tinker/http_server.h"
#include "engines/support/error.h"

namespace troupe::tinker {
namespace {

/// The library copies and prints by recursion.
void check_depth(const std::string& text) {
  constexpr int deepest = 64;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > deepest) throw InputError("the body's JSON is nested too deeply");
  }
}

}  // namespace

std::string to_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

HttpResponse http_error(int status, const std::string& text) {
  return {.status = status, .body = to_text({{"detail", text}})};
}

Field Field::parse(const std::string& body) {
  check_depth(body);
  std::shared_ptr<const Json> root;
  try {
    root = std::make_shared<const Json>(Json::parse(body));
  } catch (const Json::exception& error) {
    constexpr std::size_t longest = 200;
    throw InputError("the body is not valid JSON: " + std::string(error.what()).substr(0, longest));
  }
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
  std::vector<float> all;
  for (const Json& item : list()) {
    if (!item.is_number()) refuse("must be a flat list of numbers");
    all.push_back(item.get<float>());
  }
  return all;
}

std::vector<Token> Field::tokens() const {
  std::vector<Token> all;
  for (const Json& item : list()) {
    if (!item.is_number_unsigned() || item.get<std::uint64_t>() > std::numeric_limits<Token>::max()) {
      refuse("holds " + to_text(item).substr(0, 40) + ", which is outside the vocabulary");
    }
    all.push_back(item.get<Token>());
  }
  return all;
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
  std::map<std::string, std::string> all;
  for (const auto& [name, member] : members()) all[name] = member.is_text() ? member.text() : to_text(*member.value_);
  return all;
}

std::size_t Field::fingerprint(const std::string& except) const {
  std::string content;
  for (const auto& [name, member] : members()) {
    if (name != except) content += name + ":" + to_text(*member.value_) + ",";
  }
  return std::hash<std::string>()(content);
}

void Field::require_unused() const {
  if (!value_ || value_->empty() || *value_ == Json(false) || *value_ == Json(0)) return;
  refuse("is not supported by this server");
}

void Field::require(const std::string& wanted) const {
  if (value_ && text() != wanted) refuse("is '" + text() + "', and this server supports only '" + wanted + "'");
}

}  // namespace troupe::tinker
