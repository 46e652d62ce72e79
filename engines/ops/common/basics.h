#pragma once

#include <cstdint>

/// This header defines no function, because sources that are compiled for one instruction set include it.
namespace troupe {

using Index = std::int64_t;

/// The CPU kernels cut a packed matrix into panels, each this many columns wide and stored row by row.
inline constexpr Index panel_width = 16;

/// A weight goes to bf16 by adding the low half of this times its high half to its bits, and dropping the low half. So
/// each interval between two bf16 numbers has a threshold of its own, and the thresholds are spread evenly. Rounding
/// to the nearest would hide all updates to a bf16 checkpoint until they add up to half an interval.
inline constexpr std::uint32_t dither_factor = 40503;  // 2^16 over the golden ratio.

/// A gated activation reads each row as gates and then values, and so halves its width.
enum class Activation : std::uint8_t { swiglu, geglu_tanh, gelu_tanh };

/// The function of its gate by which a value is multiplied.
enum class GateKind : std::uint8_t { sigmoid, silu };

}  // namespace troupe
