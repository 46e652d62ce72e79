#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The usable rows, as text. Beyond `memory_bytes` they move to a nameless temporary file, and a row then costs 16
/// bytes of memory. Being a copy, it is safe from later edits to the data. Reading is safe from several threads.
class RowStore {
 public:
  explicit RowStore(std::size_t memory_bytes = 16U << 20U) : memory_bytes_(memory_bytes) {}
  ~RowStore();
  RowStore(const RowStore&) = delete;
  RowStore& operator=(const RowStore&) = delete;

  /// Throws InputError if the temporary file cannot be written.
  void add(std::size_t number, std::string_view json);

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] std::size_t number(std::size_t index) const { return entries_.at(index).number; }
  [[nodiscard]] std::string json(std::size_t index) const;

 private:
  struct Entry {
    std::uint64_t end;
    std::size_t number;
  };

  void spill();

  std::size_t memory_bytes_;
  std::vector<Entry> entries_;
  int file_ = -1;
  std::uint64_t spilled_ = 0;
  std::string recent_;  ///< The rows not yet spilled to the file.
};

}  // namespace troupe
