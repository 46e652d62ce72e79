#pragma once

#include <cstdint>

/// This header defines no function, because sources that are compiled for one instruction set include it.
namespace troupe {

using Index = std::int64_t;

/// The CPU kernels cut a packed matrix into panels, each this many columns wide and stored row by row.
inline constexpr Index panel_width = 16;

/// A gated activation reads each row as gates and then values, and so halves its width.
enum class Activation : std::uint8_t { swiglu, geglu_tanh, gelu_tanh };

/// The function of its gate by which a value is multiplied.
enum class GateKind : std::uint8_t { sigmoid, silu };

}  // namespace troupe
