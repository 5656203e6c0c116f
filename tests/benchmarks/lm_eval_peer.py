"""Score requests with lm-evaluation-harness, in its own environment: python THIS MODEL BATCH.

Each line of the input holds a list of [prompt, continuation], and gets a line of log-probabilities.
"""

import json
import sys

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

model = HFLM(sys.argv[1], device="cpu", dtype="float32", batch_size=int(sys.argv[2]))
for line in sys.stdin:
    pairs = enumerate(json.loads(line))
    requests = [Instance("loglikelihood", {}, tuple(pair), index) for index, pair in pairs]
    answers = model.loglikelihood(requests, disable_tqdm=True)
    print(json.dumps([log_p for log_p, _ in answers]), flush=True)
