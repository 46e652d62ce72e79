#pragma once

#include "tests/helpers/program.h"

namespace troupe::testing {

/// `troupe console` in a tmux server of its own, which ends with this object. Skips the test where there is no tmux.
class Terminal {
 public:
  /// `environment` is a shell's assignments. When the console ends, the screen shows "console exited STATUS".
  Terminal(const std::filesystem::path& folder, const Texts& arguments, const std::string& environment = "");
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  /// Each is the name of a key in tmux, or else text to type.
  void press(const Texts& keys) const;
  void resize(int width, int height) const;

  [[nodiscard]] std::string screen() const;
  [[nodiscard]] std::string screen_with_styles() const;

  /// Every byte that the console has written.
  [[nodiscard]] std::string output() const { return read_file(files_ / "output"); }

  /// Waits for a screen that shows all of `texts`, and returns it.
  std::string shows(const Texts& texts) const;
  std::string shows_that(const std::function<bool(const std::string&)>& holds) const;

 private:
  [[nodiscard]] std::string command(const Texts& arguments) const;
  std::string tmux(const Texts& arguments) const;

  TempFolder files_;
};

}  // namespace troupe::testing
