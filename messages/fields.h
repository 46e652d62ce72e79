#pragma once

#include <string_view>
#include <tuple>

/// Lists a message's members, which is all that messages/codec.h needs to give it a MessagePack form.
#define TROUPE_FIELDS(...)                                      \
  static constexpr std::string_view field_names = #__VA_ARGS__; \
  auto fields() {                                               \
    return std::tie(__VA_ARGS__);                               \
  }                                                             \
  auto fields() const {                                         \
    return std::tie(__VA_ARGS__);                               \
  }
