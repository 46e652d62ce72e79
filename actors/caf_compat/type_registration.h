#pragma once

#include <caf/actor_system_config.hpp>
#include <caf/make_type_erased_value.hpp>

#include <string_view>
#include <typeinfo>
#include <vector>

#include "messages/codec.h"

namespace troupe {

/// As CAF's `add_message_type`, without also registering vector<T> and stream<T>, which would triple the build time.
template <class... Types>
void add_types(caf::actor_system_config& config, std::string_view names) {
  const auto add = [&](const std::type_info& type, std::string_view name, caf::type_erased_value_ptr (*make)()) {
    config.type_names_by_rtti.emplace(type, name);
    config.value_factories_by_name.emplace(name, make);
    config.value_factories_by_rtti.emplace(type, make);
  };
  const std::vector<std::string_view> each = codec::split_names(names);
  auto name = each.begin();
  (add(typeid(Types), *name++, &caf::make_type_erased_value<Types>), ...);
}

#define TROUPE_ADD_TYPES(config, ...) add_types<__VA_ARGS__>(config, #__VA_ARGS__)

}  // namespace troupe
