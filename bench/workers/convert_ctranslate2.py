"""Converts a model to CTranslate2's format, in fp32."""

import json
import sys

from ctranslate2.converters import TransformersConverter

if __name__ == "__main__":
    request = json.load(sys.stdin)
    TransformersConverter(request["model"]).convert(request["output"], quantization="float32")
