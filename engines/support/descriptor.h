#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

namespace troupe {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;

  /// Takes what a system call returned, and throws std::system_error if that was a failure.
  Descriptor(int result, const char* action) : number_(result) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), action);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() { close(); }

  [[nodiscard]] int get() const { return number_; }

  void close() {
    if (number_ >= 0) ::close(std::exchange(number_, -1));
  }

 private:
  int number_ = -1;
};

/// Both ends are closed on `exec`.
struct Pipe {
  Pipe() {
    std::array<int, 2> ends{-1, -1};
    reader = Descriptor(::pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[0] : -1, "cannot make a pipe");
    writer = Descriptor(ends[1], "cannot make a pipe");
  }

  Descriptor reader;
  Descriptor writer;
};

}  // namespace troupe
