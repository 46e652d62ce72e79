#pragma once

#include "engines/hub/model_source.h"
#include "messages/tokens.h"

namespace troupe {

class TextCodec;

/// The id that a classifier which is made from this model takes for padding, and so passes over at a text's end. As in
/// TRL, it is the tokenizer's `pad_token`, or else its `eos_token`. Negative if it has neither.
Token classifier_padding(const ModelSource& source, const TextCodec& codec);

/// The same model with the config of a sequence classifier that has one label. If it was trained on plain text, its
/// chat template gives way to one that joins the contents, so that it scores texts like those it has seen.
ModelSource as_classifier(ModelSource source, const TextCodec& codec, bool keeps_chat_template);

}  // namespace troupe
