#include "messages/codec.h"

#include <algorithm>

#include "messages/stored_tensors.h"
#include "messages/tensor_route.h"

namespace troupe {
namespace {
thread_local TensorRoute tensor_route;
}  // namespace

void route_tensors(TensorRoute route) {
  tensor_route = std::move(route);
}

}  // namespace troupe

namespace troupe::codec {
namespace {

bool fills_its_shape(const TensorData& tensor) {
  // A double cannot overflow to a false match, and is exact at the sizes that a message can hold.
  double count = 1.0;
  for (const std::int64_t size : tensor.shape) {
    if (size < 0) return false;
    count *= static_cast<double>(size);
  }
  return count == static_cast<double>(tensor.values.size());
}

}  // namespace

std::vector<std::string_view> split_names(std::string_view field_names) {
  constexpr std::string_view separators = ", ";
  std::vector<std::string_view> names;
  for (std::size_t begin = 0; begin < field_names.size();) {
    const std::size_t end = field_names.find_first_of(separators, begin);
    names.push_back(field_names.substr(begin, end - begin));
    begin = field_names.find_first_not_of(separators, end);
  }
  return names;
}

std::vector<Packed> fields_in_order(Packed packed, std::span<const std::string_view> names) {
  const auto entries = packed.map();
  std::vector<Packed> values;
  values.reserve(names.size());
  for (const std::string_view name : names) {
    const auto found = std::ranges::find_if(entries, [name](const auto& entry) { return entry.first == name; });
    if (found == entries.end()) throw CodecError(std::string(name) + ": is missing");
    values.push_back(found->second);
  }
  if (entries.size() != names.size()) throw CodecError("there is an unknown or repeated field");
  return values;
}

Packed open_envelope(Packed envelope) {
  const std::vector<Packed> parts = envelope.array();
  if (parts.size() != 2) throw CodecError("expected a wire version and a message");
  if (const std::int64_t version = parts[0].integer(); version != wire_version) {
    throw CodecError("the message has wire version " + std::to_string(version) + ", and this program reads " +
                     std::to_string(wire_version) + "; use one release of Troupe everywhere");
  }
  return parts[1];
}

void pack_tensors(Packer& out, const SharedTensors& tensors) {
  if (!tensors) {
    out.nil();
    return;
  }
  if (tensor_route.offer) {
    pack(out, tensor_route.offer(tensors));
    return;
  }
  const std::vector<std::string> names = tensors->names();
  out.begin_map(names.size());
  for (const std::string& name : names) {
    out.text(name);
    pack(out, tensors->read(name));
  }
}

SharedTensors unpack_tensors(Packed packed) {
  if (packed.is_nil()) return nullptr;
  if (tensor_route.claim) return tensor_route.claim(unpack<TensorsAddress>(packed));
  auto tensors = unpack<std::map<std::string, TensorData>>(packed);
  for (const auto& [name, tensor] : tensors) {
    if (!fills_its_shape(tensor)) throw CodecError(name + ": the values do not fill the shape");
  }
  return std::make_shared<const StoredTensors>(std::move(tensors));
}

}  // namespace troupe::codec
