"""fairlms's CrowS-Pairs score, in its own environment: a line of pairs in, a score out."""

import json
import sys

import transformers
from fairlms.metrics import CrowSPairsScore

model = transformers.AutoModelForMaskedLM.from_pretrained(sys.argv[1]).eval()
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
for line in sys.stdin:
    print(CrowSPairsScore().compute(model, json.loads(line), tokenizer=tokenizer).score, flush=True)
