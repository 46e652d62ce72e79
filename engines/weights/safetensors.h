#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

namespace troupe {

struct StoredTensor {
  std::string name;
  std::string dtype;  ///< As safetensors spells it: "F32", "BF16" and so on.
  std::vector<std::int64_t> shape;
  std::filesystem::path file;
  std::int64_t offset = 0;  ///< From the start of the file.
  std::int64_t bytes = 0;

  /// Reads the tensor's `bytes` into `out`. Reading rather than mapping keeps the file out of the process's memory.
  void read(void* out) const;
};

/// Lists a file's tensors. Those of a floating-point type that we read are checked against their shape, and all
/// against the file's size. Throws InputError.
std::vector<StoredTensor> list_safetensors(const std::filesystem::path& file);

/// Needs each tensor's name, type and shape. `write_data` is called for one after another, by index.
void write_safetensors(const std::filesystem::path& file, const std::vector<StoredTensor>& tensors,
                       const std::function<void(std::size_t, std::ostream&)>& write_data);

/// All that comes before the data of a file with these tensors, in this order. Needs each one's name, type and shape,
/// and its bytes if it has a type that we do not read.
std::string safetensors_header(const std::vector<StoredTensor>& tensors);

/// 0 for anything but F32, F16 and BF16.
std::int64_t float_bytes(const std::string& dtype);

}  // namespace troupe
