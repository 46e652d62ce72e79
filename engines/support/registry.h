#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engines/support/error.h"

namespace troupe {

/// Makes components of one kind, such as losses, by name. A program adds its own before it starts a run.
template <class Piece, class Settings>
class Registry {
 public:
  using Factory = std::function<std::shared_ptr<Piece>(const Settings&)>;

  Registry(std::string kind, std::initializer_list<std::pair<const std::string, Factory>> built_in)
      : kind_(std::move(kind)), factories_(built_in) {}

  void add(const std::string& name, Factory factory) {
    if (!factories_.emplace(name, std::move(factory)).second) {
      throw std::logic_error("the " + kind_ + " '" + name + "' is already registered");
    }
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(factories_.size());
    for (const auto& [name, factory] : factories_) result.push_back(name);
    return result;
  }

  [[nodiscard]] std::shared_ptr<Piece> make(const std::string& name, const Settings& settings) const {
    const auto found = factories_.find(name);
    if (found != factories_.end()) return found->second(settings);
    std::string message = "unknown " + kind_ + " '" + name + "'; choose from:";
    for (const std::string& known : names()) message += " " + known;
    throw InputError(message);
  }

 private:
  std::string kind_;
  std::map<std::string, Factory> factories_;
};

}  // namespace troupe
