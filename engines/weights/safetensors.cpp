#include "engines/weights/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <fstream>

#include "engines/support/error.h"
#include "engines/support/files.h"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.
constexpr std::int64_t length_bytes = sizeof(std::uint64_t);

[[noreturn]] void refuse(const std::filesystem::path& file, const std::string& problem) {
  throw InputError(file.string() + ": " + problem + "; the file is damaged, so download or save it again");
}

/// -1 for a shape that no file could hold.
std::int64_t byte_count(const StoredTensor& tensor) {
  std::int64_t bytes = float_bytes(tensor.dtype);
  for (const std::int64_t size : tensor.shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return -1;
  }
  return bytes;
}

std::vector<StoredTensor> list_header(const std::filesystem::path& file, const std::string& text,
                                      std::int64_t data_bytes) {
  const auto header = nlohmann::json::parse(text);
  if (!header.is_object()) refuse(file, "the header is not a JSON object");
  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    for (const char* key : {"data_offsets", "shape"}) {
      if (!std::ranges::all_of(entry.at(key), &nlohmann::json::is_number_unsigned)) {
        refuse(file, "tensor " + name + " has an offset or a size that is not a count");
      }
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::int64_t, std::int64_t>>();
    if (begin < 0 || end < begin || end > data_bytes) refuse(file, "tensor " + name + " lies outside the file");
    const StoredTensor& tensor = tensors.emplace_back(StoredTensor{.name = name,
                                                                   .dtype = entry.at("dtype"),
                                                                   .shape = entry.at("shape"),
                                                                   .file = file,
                                                                   .offset = length_bytes + std::ssize(text) + begin,
                                                                   .bytes = end - begin});
    if (float_bytes(tensor.dtype) != 0 && byte_count(tensor) != tensor.bytes) {
      refuse(file, "the size of tensor " + name + " does not fit its shape");
    }
  }
  return tensors;
}

}  // namespace

std::int64_t float_bytes(const std::string& dtype) {
  if (dtype == "F32") return 4;
  return dtype == "F16" || dtype == "BF16" ? 2 : 0;
}

void StoredTensor::read(void* out) const {
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(offset).read(static_cast<char*>(out), bytes)) refuse(file, "tensor " + name + " cannot be read");
}

std::vector<StoredTensor> list_safetensors(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  if (!stream) throw InputError(file.string() + ": cannot be read; check that it exists and its permissions");
  std::uint64_t length = 0;
  stream.read(reinterpret_cast<char*>(&length), length_bytes);
  if (!stream || length > max_header_bytes || length_bytes + length > std::filesystem::file_size(file)) {
    refuse(file, "has no safetensors header (a Git LFS pointer looks like this too)");
  }
  std::string text(length, '\0');
  stream.read(text.data(), std::ssize(text));
  try {
    return list_header(file, text, static_cast<std::int64_t>(std::filesystem::file_size(file) - length_bytes - length));
  } catch (const nlohmann::json::exception& error) {
    refuse(file, std::string("the header cannot be read (") + error.what() + ")");
  }
}

std::string safetensors_header(const std::vector<StoredTensor>& tensors) {
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  std::int64_t offset = 0;
  for (const StoredTensor& tensor : tensors) {
    const std::int64_t end = offset + (float_bytes(tensor.dtype) > 0 ? byte_count(tensor) : tensor.bytes);
    header[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.append((length_bytes - text.size() % length_bytes) % length_bytes, ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + text;
}

void write_safetensors(const std::filesystem::path& file, const std::vector<StoredTensor>& tensors,
                       const std::function<void(std::size_t, std::ostream&)>& write_data) {
  write_file(file, [&](std::ostream& stream) {
    stream << safetensors_header(tensors);
    for (std::size_t index = 0; index < tensors.size() && stream; ++index) write_data(index, stream);
  });
}

}  // namespace troupe
