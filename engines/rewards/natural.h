#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace troupe {

/// A whole number of any size, with just the arithmetic that comparing fractions takes.
class Natural {
 public:
  /// `digits` holds nothing but 0 to 9.
  explicit Natural(std::string_view digits);

  [[nodiscard]] bool is_zero() const { return limbs_.empty(); }

  /// Rounded up to a multiple of nine.
  [[nodiscard]] std::size_t digits() const;

  /// The value, if it is below a billion.
  [[nodiscard]] std::optional<std::uint32_t> small() const;

  friend Natural operator+(const Natural& left, const Natural& right);
  friend Natural operator*(const Natural& left, const Natural& right);
  friend bool operator==(const Natural& left, const Natural& right) = default;

 private:
  /// Adds `other * factor`, moved up by `shift` limbs.
  void add_product(const Natural& other, std::uint32_t factor, std::size_t shift);

  std::vector<std::uint32_t> limbs_;  ///< In base one billion, lowest first; the highest is not zero.
};

}  // namespace troupe
