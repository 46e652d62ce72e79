#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engines/environments/episode.h"

namespace troupe {

class TextCodec;

/// Where a reply lies in an episode's branches.
struct ReplyPlace {
  std::size_t branch = 0;
  std::size_t first = 0;  ///< In the branch's response.
  std::size_t end = 0;
};

/// The tokens of an agent's episode. A call whose input is a whole branch and more extends that branch, and any other
/// starts one with its input as the prompt. So each sampled token is in the response of exactly one branch.
class Branches {
 public:
  /// The branch that `input` extends, if any. No other call can extend it until `add` or `release`.
  std::optional<std::size_t> claim(std::span<const Token> input);
  void release(std::size_t branch) { branches_[branch].claimed = false; }

  [[nodiscard]] const std::vector<Token>& prompt(std::size_t branch) const { return branches_[branch].prompt; }

  /// The branch's response with the rest of `input`, for the generator to continue.
  [[nodiscard]] Response begun(std::size_t branch, std::span<const Token> input) const;

  /// Records a response whose reply starts at `first`: in place of the claimed branch's, or else as a new branch.
  ReplyPlace add(std::optional<std::size_t> claimed, std::span<const Token> input, Response response,
                 std::size_t first);

  /// What the model had read and written by the end of a reply.
  [[nodiscard]] std::vector<Token> ids_through(ReplyPlace place) const;

  [[nodiscard]] std::size_t size() const { return branches_.size(); }

  /// Fills in an episode's tokens, branches, turns and texts, but not its score.
  void describe(Episode& episode, const TextCodec& text) const;

 private:
  struct Line {
    std::vector<Token> prompt;
    Response response;
    bool claimed = false;

    /// How many tokens it has in common with the start of `ids`.
    [[nodiscard]] std::size_t common(std::span<const Token> ids) const;
  };

  std::vector<Line> branches_;
  std::size_t latest_ = 0;  ///< The branch of the last reply.
};

}  // namespace troupe
