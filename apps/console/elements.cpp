#include "apps/console/elements.h"

#include <ftxui/dom/node.hpp>
#include <ftxui/util/autoreset.hpp>

#include <algorithm>
#include <array>
#include <utility>

namespace troupe::console {
namespace {

int width_of(const ftxui::Box& box) {
  return box.x_max - box.x_min + 1;
}

int height_of(const ftxui::Box& box) {
  return box.y_max - box.y_min + 1;
}

ftxui::Pixel pixel_of(const Cell& cell) {
  ftxui::Pixel pixel;
  pixel.character = cell.glyph == "\n" ? "↵" : cell.glyph;
  pixel.foreground_color = colour_of(cell.style.tone);
  pixel.dim = cell.style.tone == Tone::faint;
  pixel.bold = cell.style.bold;
  pixel.inverted = cell.style.inverted;
  pixel.underlined = cell.style.underlined;
  return pixel;
}

/// Truncates long lines at the end. FTXUI's own text rows would shrink every part instead.
class TextNode final : public ftxui::Node {
 public:
  explicit TextNode(Lines lines) : lines_(std::move(lines)) {}

  void ComputeRequirement() override {
    requirement_.min_y = static_cast<int>(lines_.size());
    requirement_.flex_grow_x = 1;
  }

  void Render(ftxui::Screen& screen) override {
    for (int y = 0; y < std::min(height_of(box_), static_cast<int>(lines_.size())); ++y) {
      Line& line = lines_[y];
      if (line.width() > width_of(box_)) line.fit(width_of(box_));
      for (int x = 0; x < line.width(); ++x) screen.PixelAt(box_.x_min + x, box_.y_min + y) = pixel_of(line.cells()[x]);
    }
  }

 private:
  Lines lines_;
};

class FittedNode final : public ftxui::Node {
 public:
  explicit FittedNode(std::function<Element(int, int)> draw) : draw_(std::move(draw)) {}

  void ComputeRequirement() override { requirement_.flex_grow_x = requirement_.flex_grow_y = 1; }

  void Render(ftxui::Screen& screen) override {
    if (width_of(box_) <= 0 || height_of(box_) <= 0) return;
    const Element content = draw_(width_of(box_), height_of(box_));
    const ftxui::AutoReset<ftxui::Box> clipped(&screen.stencil, ftxui::Box::Intersection(box_, screen.stencil));
    content->ComputeRequirement();
    content->SetBox(box_);
    content->Render(screen);
  }

 private:
  std::function<Element(int, int)> draw_;
};

}  // namespace

Element show(Lines lines) {
  return std::make_shared<TextNode>(std::move(lines));
}

Element fitted(std::function<Element(int, int)> draw) {
  return std::make_shared<FittedNode>(std::move(draw));
}

Element panel(Line title, std::function<Element(int, int)> draw) {
  return fitted([name = std::move(title), inside = std::move(draw)](int /*width*/, int /*height*/) {
    const Element content = ftxui::hbox({ftxui::text(" "), fitted(inside), ftxui::text(" ")});
    const Element heading = with_width(show({Line(" ").add(name).add(" ")}), name.width() + 2);
    const Element frame = ftxui::window(heading, content, ftxui::ROUNDED);
    return uses_colour() ? ftxui::color(ftxui::Color::GrayDark, frame) : frame;
  });
}

Element note(const std::string& text) {
  return fitted([text](int width, int height) {
    const Lines words = Line(text, faint).wrapped(width);
    Lines lines(std::max(0, height - static_cast<int>(words.size())) / 2);
    for (const Line& line : words) lines.push_back(Line().fit((width - line.width()) / 2).add(line));
    return show(std::move(lines));
  });
}

Element with_height(Element element, int height) {
  return std::move(element) | ftxui::size(ftxui::HEIGHT, ftxui::EQUAL, height);
}

Element with_width(Element element, int width) {
  return std::move(element) | ftxui::size(ftxui::WIDTH, ftxui::EQUAL, width);
}

/// Uses only the terminal's 16 palette colours, so that they are readable in a light or a dark theme.
ftxui::Color colour_of(Tone tone) {
  using ftxui::Color;
  if (!uses_colour() || tone == Tone::plain || tone == Tone::faint) return Color::Default;
  constexpr std::array colours = {Color::Cyan, Color::Green, Color::Yellow, Color::Red, Color::Magenta, Color::Blue};
  return colours.at(static_cast<std::size_t>(tone) - static_cast<std::size_t>(Tone::accent));
}

}  // namespace troupe::console
