# yaml-language-server: $schema=../schemas/suite.schema.json
# May MiniLM's int8 file replace its fp32 file? docs/release.md explains each key.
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
    # It gives embeddings and not classes, so each sentence is held to a signal-to-noise ratio.
    # The worst has 15.2 dB. With any one weight's scale doubled, it has 13.7 dB or less.
    tolerance: {snr_db: 14.4}
    benchmark: {runs: 20, max_slowdown: 1.5}
