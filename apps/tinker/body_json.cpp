#include "apps/tinker/body_json.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cstdint>
#include <utility>
#include <vector>

#include "engines/support/error.h"

namespace troupe::tinker {
namespace {

class BodyBuilder final : public nlohmann::json_sax<Json> {
 public:
  explicit BodyBuilder(Json& root) : root_(root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& value) override { return add(std::move(value)); }
  bool number_integer(std::int64_t value) override { return add_number(value, /*is_token=*/false); }
  bool number_unsigned(std::uint64_t value) override { return add_number(value, value <= largest_exact_float); }
  bool number_float(double value, const std::string& /*text*/) override { return add_number(value, false); }

  bool key(std::string& name) override {
    if (open_.size() == 1) in_metadata_ = name == "user_metadata";
    key_ = std::move(name);
    return true;
  }

  bool start_object(std::size_t /*size*/) override { return begin(Json::object(), Packs::nothing); }
  bool end_object() override { return end(); }
  bool end_array() override { return end(); }

  bool start_array(std::size_t /*size*/) override {
    const bool is_input = !open_.empty() && open_.back().value->is_object() && !in_metadata_;
    if (is_input && key_ == "tokens") return begin(Json::array(), Packs::tokens);
    return begin(Json::array(), is_input && key_ == "data" ? Packs::numbers : Packs::nothing);
  }

  bool parse_error(std::size_t /*place*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr std::size_t longest = 200;
    throw InputError(fmt::format("the body is not valid JSON: {}", std::string_view(error.what()).substr(0, longest)));
  }

 private:
  enum class Packs : std::uint8_t { nothing, tokens, numbers };

  struct Open {
    Json* value = nullptr;
    Packs packs = Packs::nothing;
  };

  static constexpr std::uint64_t largest_exact_float = 1U << 24U;
  /// A long list is split into many runs, so that no large buffer grows by doubling.
  static constexpr std::size_t longest_run = 1U << 16U;
  /// Nesting is limited because nlohmann::json copies and prints recursively.
  static constexpr std::size_t deepest = 64;

  template <class Number>
  bool add_number(Number value, bool is_token) {
    const Packs packs = open_.empty() ? Packs::nothing : open_.back().packs;
    if (packs == Packs::nothing || (packs == Packs::tokens && !is_token)) return add(value);
    if (run_.size() == longest_run) end_run();
    run_.push_back(static_cast<float>(value));
    return true;
  }

  void end_run() {
    if (run_.empty()) return;
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(run_.data());
    place(Json::binary(std::vector<std::uint8_t>(bytes, bytes + (run_.size() * sizeof(float)))));
    run_.clear();
  }

  Json& place(Json value) {
    if (++values_ > most_body_values) refuse_too_many_values();
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back().value;
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(Json value) {
    end_run();
    place(std::move(value));
    return true;
  }

  bool begin(Json container, Packs packs) {
    if (open_.size() == deepest) throw InputError("the body's JSON is nested too deeply");
    end_run();
    Json& placed = place(std::move(container));
    open_.push_back({.value = &placed, .packs = packs});
    return true;
  }

  bool end() {
    end_run();
    open_.pop_back();
    return true;
  }

  Json& root_;
  std::vector<Open> open_;
  std::string key_;
  bool in_metadata_ = false;
  std::vector<float> run_;
  std::size_t values_ = 0;
};

/// Bounds the size of a parse error: nlohmann::json quotes all input since the last string or number, and spends 8
/// bytes on each line break.
void refuse_long_gaps(const std::string& body) {
  std::size_t breaks = 0;
  for (const unsigned char letter : body) {
    if (letter >= '0' && letter <= '9') breaks = 0;
    if (letter < ' ' && ++breaks > most_body_values) throw InputError("the body's JSON has too many blank lines");
  }
}

}  // namespace

void refuse_too_many_values() {
  throw InputError(fmt::format("the body has more than {} values besides its tokens and tensors; send it in parts",
                               most_body_values));
}

Json parse_body(const std::string& body) {
  refuse_long_gaps(body);
  Json root;
  BodyBuilder builder(root);
  Json::sax_parse(body, &builder);
  return root;
}

}  // namespace troupe::tinker
