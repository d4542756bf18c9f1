"""Run in the makers' environment: what transformers says of pictures, with a model from the hub.

Usage: hub_values.py TASK MODEL PICTURE... It prints a list of unit vectors, or of best classes.
"""

import json
import sys

import torch
import transformers
from transformers.image_utils import load_image

task, name, *files = sys.argv[1:]
# The default resizes with torchvision, whose pixels differ from Pillow's by a level here and there.
processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
loader = transformers.AutoModel if task == "embed" else transformers.AutoModelForImageClassification
model = loader.from_pretrained(name).eval()
with torch.no_grad():
    found = model(**processor([load_image(file) for file in files], return_tensors="pt"))
if task == "embed":
    values = torch.nn.functional.normalize(found.pooler_output).tolist()
else:
    scores, ids = (each.tolist() for each in found.logits.softmax(1).max(1))
    values = [(model.config.id2label[each], score) for each, score in zip(ids, scores, strict=True)]
print(json.dumps(values))
