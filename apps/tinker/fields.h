#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/tinker/body_json.h"
#include "engines/http/http_server.h"
#include "messages/tokens.h"

namespace troupe::tinker {

/// Prepares an error for a client: gives the run folder's real path, and shortens the text, which may quote a request
/// of any size.
std::string for_client(const std::string& message);

/// `{"detail": text}`.
HttpResponse http_error(int status, const std::string& text);

/// A value in a request's JSON, with its name. An accessor throws InputError with that name if the value does not fit.
class Field {
 public:
  /// The body must be a JSON object.
  static Field parse(const std::string& body);

  /// A member that is missing or null is absent, and so are its own members.
  [[nodiscard]] Field operator[](const std::string& name) const;
  explicit operator bool() const { return value_ != nullptr; }
  [[nodiscard]] bool is_text() const;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::optional<std::string> optional_text() const;
  [[nodiscard]] bool flag(bool otherwise) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] double number(double otherwise) const { return *this ? number() : otherwise; }
  [[nodiscard]] std::int64_t whole(std::int64_t low = 0, std::int64_t high = INT64_MAX) const;
  /// Any 64 bits, signed or not.
  [[nodiscard]] std::uint64_t bits() const;
  [[nodiscard]] std::vector<Field> items() const;
  [[nodiscard]] std::vector<float> floats() const;
  [[nodiscard]] std::vector<Token> tokens() const;

  /// These two return an empty map if the value is absent. `texts` gives a member that is not text as JSON.
  [[nodiscard]] std::map<std::string, Field> members() const;
  [[nodiscard]] std::map<std::string, std::string> texts() const;

  /// A hash of an object's members other than `except`. Their order and spacing do not affect it.
  [[nodiscard]] std::size_t fingerprint(const std::string& except) const;

  /// Throws unless the value is absent, false, 0 or empty.
  void require_unused() const;
  /// Throws unless the value is absent or `wanted`.
  void require(const std::string& wanted) const;

  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string name) : value_(std::move(value)), name_(std::move(name)) {}

  [[nodiscard]] const Json& value() const;
  [[nodiscard]] const Json& list() const;

  std::shared_ptr<const Json> value_;
  std::string name_;
};

/// Never throws for bad UTF-8.
std::string to_text(const Json& json);

}  // namespace troupe::tinker
