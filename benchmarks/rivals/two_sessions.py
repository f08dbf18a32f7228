"""A plain loop that holds one file to another on lines of text: two sessions, a tokenizer and NumPy.

Arguments: the new file, the old one, tokenizer.json, the text, the batch size, the least signal-to-noise ratio, and
whether idle threads spin (1, as they do by default) or not (0).
"""

import itertools
import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

new, old, tokenizer_file, text, batch, least_db, spinning = sys.argv[1:]
sessions = []
for path, level in ((new, "ORT_ENABLE_ALL"), (old, "ORT_DISABLE_ALL")):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.add_session_config_entry("session.intra_op.allow_spinning", spinning)
    sessions.append(onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]))
tokenizer, worst = Tokenizer.from_file(tokenizer_file).compile(), np.inf
with open(text) as stream:
    while lines := list(itertools.islice(stream, int(batch))):
        rows = [tokenizer.encode(line.rstrip("\n"), padding=None).ids for line in lines]
        ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
        feeds = {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": ids * 0}
        got, want = (
            session.run(None, feeds)[0] * feeds["attention_mask"][..., None].astype(np.float32) for session in sessions
        )
        worst = min(worst, 10 * np.log10((want**2).sum((1, 2)) / ((got - want) ** 2).sum((1, 2))).min())
sys.exit(bool(worst < float(least_db)))
