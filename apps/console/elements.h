#pragma once

#include <ftxui/dom/elements.hpp>

#include <functional>

#include "apps/console/text.h"

/// The FTXUI elements that the views are made of.
namespace troupe::console {

using Element = ftxui::Element;

/// Each line is cut to the width that the element is given.
Element show(Lines lines);

/// Fills the remaining space. `draw` is called once the width and height are known.
Element fitted(std::function<Element(int, int)> draw);

/// A frame around `draw`, with a margin at each side.
Element panel(Line title, std::function<Element(int, int)> draw);

/// A centred message that says why there is nothing to show.
Element note(const std::string& text);

Element with_height(Element element, int height);
Element with_width(Element element, int width);

ftxui::Color colour_of(Tone tone);

}  // namespace troupe::console
