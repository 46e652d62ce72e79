#include "engines/model/packed_mixers.h"

namespace troupe {

PackedMixers::PackedMixers(const std::vector<Segment>& segments, const Transformer& transformer)
    : attention(segments, transformer.options(), transformer.compute_type()) {
  for (const DeltaShape& layer : transformer.own_architecture().recurrent_states()) {
    if (layer.key_heads > 0 && !delta) delta.emplace(segments, layer.conv_taps, transformer.options());
  }
}

Mixers PackedMixers::mixers() const {
  return {.attend = [attend = attention](Index, const AttentionInput& input) { return attend(input); },
          .recur = [recur = delta](Index, const DeltaInput& input) { return recur.value()(input).values; }};
}

}  // namespace troupe
