#pragma once

#include <string>

#include "engines/rewards/math/brackets.h"

/// What may stand before `=` without being part of the answer.
namespace troupe::math {

/// `x`, `AB`, `x_1`, `m_{\max}` or `(x, y)`.
bool is_symbol(Span lexemes);

/// Also `f'(2)`, `\angle PQR`, `|PQ|`, `\vec v`, `\frac{dy}{dx}`, `\cos A` or `total cost`. Not `x + y`, `x^2` or
/// `|x|`, which make an equation.
bool is_name(Span lexemes);

/// Whether the unknown that `name` is, or is a derivative of, is in `value` too, as in `y' = ky` but not `v = v_0`.
bool recurs_in(Span name, Span value);

/// A canonical name, equal for `|PQ|` and `PQ`, or for `m_{\max}` and `m_\text{max}`.
std::string plain_name(Span name);

}  // namespace troupe::math
