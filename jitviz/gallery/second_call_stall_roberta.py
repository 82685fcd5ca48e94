# /// script
# requires-python = ">=3.7,<3.11"
# dependencies = ["torch==1.12.0", "torchtext==0.13.0"]
# ///
"""torchtext's own RoBERTa classifier stalls on its first two calls, on the reported releases.

After pytorch/text issue 1849, where the second call of XLM-R base took minutes. The weights are
random, so nothing is downloaded. It has 4 narrow layers, or with --base the full size.

    jitviz diagnose gallery:second-call-stall-roberta --pinned
"""

import argparse
import time

import torch
from torchtext import models

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--base", action="store_true", help="XLM-R base, which needs 2 GB")
parser.add_argument("--calls", type=int, default=8)
options = parser.parse_args()

torch.set_num_threads(1)  # steadier timings
torch.manual_seed(0)
if options.base:
    head = models.RobertaClassificationHead(num_classes=2, input_dim=768)
    classifier = models.XLMR_BASE_ENCODER.get_model(head=head, load_weights=False)
else:
    sizes = models.RobertaEncoderConf(
        vocab_size=100,
        embedding_dim=32,
        ffn_dimension=64,
        num_attention_heads=4,
        num_encoder_layers=4,
    )
    head = models.RobertaClassificationHead(num_classes=2, input_dim=32)
    classifier = models.RobertaBundle.build_model(sizes, head=head)
model = torch.jit.script(classifier.eval())
tokens = torch.tensor([[0, 12, 23, 2]])

with torch.no_grad():
    for call in range(1, options.calls + 1):
        started = time.perf_counter()
        model(tokens)
        print(f"call {call}: {(time.perf_counter() - started) * 1000:.1f} ms")
