#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "engines/text/jinja/evaluator.h"
#include "engines/text/jinja/parser.h"

namespace troupe::jinja {

/// The part of Jinja that chat templates use, set up as transformers sets it up. Safe to share between threads.
/// Whatever is wrong or not supported throws InputError, naming the line.
class Template {
 public:
  explicit Template(std::string_view source) : program_(parse(source)) {}

  [[nodiscard]] std::string render(Variables variables, RenderOptions options = {}) const {
    return Evaluator::render(program_, std::move(variables), options);
  }

 private:
  Block program_;
};

}  // namespace troupe::jinja
