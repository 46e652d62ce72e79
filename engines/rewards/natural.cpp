#include "engines/rewards/natural.h"

#include <algorithm>
#include <charconv>

namespace troupe {
namespace {
constexpr std::size_t limb_digits = 9;
constexpr std::uint64_t limb_base = 1'000'000'000;
}  // namespace

Natural::Natural(std::string_view digits) {
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  while (!digits.empty()) {
    const std::string_view lowest = digits.substr(digits.size() - std::min(digits.size(), limb_digits));
    std::from_chars(lowest.data(), lowest.data() + lowest.size(), limbs_.emplace_back());
    digits.remove_suffix(lowest.size());
  }
}

std::size_t Natural::digits() const {
  return limbs_.size() * limb_digits;
}

std::optional<std::uint32_t> Natural::small() const {
  if (limbs_.size() > 1) return std::nullopt;
  return is_zero() ? 0 : limbs_.front();
}

void Natural::add_product(const Natural& other, std::uint32_t factor, std::size_t shift) {
  if (factor == 0) return;
  std::uint64_t carry = 0;
  for (std::size_t i = 0; i < other.limbs_.size() || carry != 0; ++i) {
    if (limbs_.size() <= shift + i) limbs_.resize(shift + i + 1);
    carry += limbs_[shift + i];
    if (i < other.limbs_.size()) carry += std::uint64_t{other.limbs_[i]} * factor;
    limbs_[shift + i] = static_cast<std::uint32_t>(carry % limb_base);
    carry /= limb_base;
  }
}

Natural operator+(const Natural& left, const Natural& right) {
  Natural sum = left;
  sum.add_product(right, 1, 0);
  return sum;
}

Natural operator*(const Natural& left, const Natural& right) {
  Natural product("0");
  for (std::size_t i = 0; i < right.limbs_.size(); ++i) product.add_product(left, right.limbs_[i], i);
  return product;
}

}  // namespace troupe
