#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "messages/packing.h"
#include "messages/weights.h"

namespace troupe {

/// Raise it whenever a message's form changes.
inline constexpr std::int64_t wire_version = 8;

/// A struct with TROUPE_FIELDS. Each enum in it has a `last_value` overload.
template <class T>
concept Message = requires { T::field_names; };

namespace codec {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

using SharedTensors = std::shared_ptr<const NamedTensors>;

std::vector<std::string_view> split_names(std::string_view field_names);

/// The values of a map that has exactly the keys `names`, in their order.
std::vector<Packed> fields_in_order(Packed packed, std::span<const std::string_view> names);

/// The message inside `[wire_version, message]`.
Packed open_envelope(Packed envelope);

void pack_tensors(Packer& out, const SharedTensors& tensors);
SharedTensors unpack_tensors(Packed packed);

template <Message T>
const std::vector<std::string_view>& names_of() {
  static const std::vector<std::string_view> names = split_names(T::field_names);
  return names;
}

template <class T>
void pack(Packer& out, const T& value) {
  if constexpr (Message<T>) {
    out.begin_map(names_of<T>().size());
    [[maybe_unused]] auto name = names_of<T>().begin();
    std::apply([&](const auto&... fields) { ((out.text(*name++), pack(out, fields)), ...); }, value.fields());
  } else if constexpr (std::same_as<T, bool>) {
    out.boolean(value);
  } else if constexpr (std::signed_integral<T>) {
    out.integer(value);
  } else if constexpr (std::unsigned_integral<T> || std::is_enum_v<T>) {
    out.natural(static_cast<std::uint64_t>(value));
  } else if constexpr (std::same_as<T, double>) {
    out.real(value);
  } else if constexpr (std::same_as<T, std::string>) {
    out.text(value);
  } else if constexpr (std::same_as<T, std::vector<float>>) {
    out.floats(value);
  } else if constexpr (std::same_as<T, std::vector<std::uint16_t>>) {
    out.shorts(value);
  } else if constexpr (std::same_as<T, SharedTensors>) {
    pack_tensors(out, value);
  } else if constexpr (is_a<T, std::optional>) {
    value ? pack(out, *value) : out.nil();
  } else if constexpr (is_a<T, std::vector>) {
    out.begin_array(value.size());
    for (const auto& item : value) pack(out, item);
  } else {
    static_assert(is_a<T, std::map>, "this type has no MessagePack form");
    out.begin_map(value.size());
    for (const auto& [key, item] : value) {
      out.text(key);
      pack(out, item);
    }
  }
}

template <class T>
T unpack(Packed packed);

/// Unpacks a member, and names it in any error.
template <class T>
void unpack_field(std::string_view name, Packed packed, T& field) {
  try {
    field = unpack<T>(packed);
  } catch (const CodecError& error) {
    throw CodecError(std::string(name) + ": " + error.what());
  }
}

template <Message T>
T unpack_message(Packed packed) {
  const std::vector<Packed> values = fields_in_order(packed, names_of<T>());
  T message;
  [[maybe_unused]] std::size_t index = 0;
  std::apply([&](auto&... fields) { ((unpack_field(names_of<T>()[index], values[index], fields), ++index), ...); },
             message.fields());
  return message;
}

template <class T, class Wide>
T narrow(Wide value) {
  if (!std::in_range<T>(value)) throw CodecError("the integer is out of range");
  return static_cast<T>(value);
}

template <class T>
T unpack(Packed packed) {
  if constexpr (Message<T>) {
    return unpack_message<T>(packed);
  } else if constexpr (std::same_as<T, bool>) {
    return packed.boolean();
  } else if constexpr (std::signed_integral<T>) {
    return narrow<T>(packed.integer());
  } else if constexpr (std::unsigned_integral<T>) {
    return narrow<T>(packed.natural());
  } else if constexpr (std::is_enum_v<T>) {
    if (packed.natural() > static_cast<std::uint64_t>(last_value(T{}))) throw CodecError("unknown choice");
    return static_cast<T>(packed.natural());
  } else if constexpr (std::same_as<T, double>) {
    return packed.real();
  } else if constexpr (std::same_as<T, std::string>) {
    return std::string(packed.text());
  } else if constexpr (std::same_as<T, std::vector<float>>) {
    return packed.floats();
  } else if constexpr (std::same_as<T, std::vector<std::uint16_t>>) {
    return packed.shorts();
  } else if constexpr (std::same_as<T, SharedTensors>) {
    return unpack_tensors(packed);
  } else if constexpr (is_a<T, std::optional>) {
    return packed.is_nil() ? T() : T(unpack<typename T::value_type>(packed));
  } else if constexpr (is_a<T, std::vector>) {
    T items;
    for (const Packed item : packed.array()) items.push_back(unpack<typename T::value_type>(item));
    return items;
  } else {
    T items;
    for (const auto& [key, item] : packed.map()) {
      const auto [entry, is_new] = items.try_emplace(std::string(key));
      if (!is_new) throw CodecError(entry->first + ": appears twice");
      unpack_field(key, item, entry->second);
    }
    return items;
  }
}

}  // namespace codec

/// Writes `[wire_version, {field: value, ...}]`. Floats keep every bit. Throws CodecError past `max_message_bytes`.
template <Message T>
std::string encode_message(const T& message) {
  Packer out;
  out.begin_array(2);
  out.integer(wire_version);
  codec::pack(out, message);
  return std::move(out).take();
}

/// Throws CodecError, naming the field, unless `bytes` is exactly one message of this type and wire version.
template <Message T>
T decode_message(std::string_view bytes) {
  T message;
  parse_packed(bytes, [&](Packed envelope) { message = codec::unpack<T>(codec::open_envelope(envelope)); });
  return message;
}

}  // namespace troupe
