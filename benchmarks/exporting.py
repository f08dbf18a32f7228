"""Exports trained models as their users do, with Optimum.

It needs PyTorch, so it has an environment of its own, and CI never runs it:

    python -m venv .tools/exporter && .tools/exporter/bin/pip install torch optimum-onnx onnxruntime onnxscript
    .tools/exporter/bin/python benchmarks/exporting.py .tools/exports
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from optimum.exporters.onnx import main_export

#: Each model's repository and task.
MODELS = {
    "classifier": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "text-classification"),
    "reranker": ("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "tagger": ("dslim/bert-base-NER", "token-classification"),
    "embedder": ("sentence-transformers/all-mpnet-base-v2", "feature-extraction"),
    "resnet": ("microsoft/resnet-50", "image-classification"),
    "vit": ("google/vit-base-patch16-224", "image-classification"),
    "wav2vec2": ("facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
    "gpt2": ("distilbert/distilgpt2", "text-generation-with-past"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
}

for name, (repository, task) in MODELS.items():
    folder = Path(sys.argv[1]) / name
    if not (folder / "model.onnx").exists():
        main_export(repository, folder, task, library_name="transformers", do_validation=False)
