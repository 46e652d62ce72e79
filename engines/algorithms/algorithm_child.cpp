#include "engines/algorithms/algorithm_child.h"

#include <boost/algorithm/hex.hpp>
#include <nlohmann/json.hpp>

#include <utility>

namespace troupe {

AlgorithmChild::AlgorithmChild(std::string name, std::vector<std::string> command, Scripts scripts, Options options)
    : name_(std::move(name)),
      command_(std::move(command)),
      scripts_(std::move(scripts)),
      options_(std::move(options)) {}

nlohmann::ordered_json AlgorithmChild::call(nlohmann::ordered_json request) {
  constexpr double timeout_seconds = 300;  // The first call imports PyTorch, perhaps from a network's disk.
  if (!child_) child_ = std::make_unique<JsonLinesChild>(command_, "", scripts_);
  request["options"] = options_;
  nlohmann::ordered_json reply = child_->call(request, timeout_seconds);
  if (reply.contains("error")) throw std::runtime_error(name_ + " failed: " + reply.value("error", ""));
  return reply;
}

std::string hex_of(std::span<const float> values) {
  std::string text(2 * values.size_bytes(), '\0');
  const auto* const bytes = reinterpret_cast<const unsigned char*>(values.data());
  boost::algorithm::hex(bytes, bytes + values.size_bytes(), text.begin());
  return text;
}

std::vector<float> floats_of_hex(const nlohmann::ordered_json& text, std::size_t count) {
  const auto& digits = text.get_ref<const std::string&>();
  if (digits.size() != 2 * sizeof(float) * count) throw std::runtime_error("a reply lacks a number for each token");
  std::vector<float> values(count);
  boost::algorithm::unhex(digits, reinterpret_cast<unsigned char*>(values.data()));
  return values;
}

}  // namespace troupe
