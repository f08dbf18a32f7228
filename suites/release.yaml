# yaml-language-server: $schema=../schemas/suite.schema.json
# May these int8 files replace their fp32 files? docs/release.md explains each key.
# Each gate first proves that its two files are one network. Its `tolerance` then limits only what rounding may lose.
version: 1

models:
  minilm-int8:
    path: hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx
    previous: hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx
    samples:
      text: samples/sentences.txt
      tokenizer: hf://Xenova/all-MiniLM-L6-v2/tokenizer.json
      batch: 10
      publish: true   # these sentences are no secret, so the reports may quote them
    tolerance: {mean_cosine: 0.98}   # it gives embeddings, and not classes
    benchmark: {runs: 20, max_slowdown: 1.5}

  # A decoder of one layer that predicts the next letter. It was trained on those same sentences.
  speller-int8:
    path: models/speller/int8.onnxtxt
    previous: models/speller/fp32.onnxtxt
    samples: {text: samples/sentences.txt, tokenizer: models/speller/tokenizer.json, batch: 10, publish: true}
    steps: 8
    tolerance: {kl: 0.01, perplexity: 1.02}
