"""What transformers makes of phrases and pictures. Usage: owl.py REQUEST.json ANSWER.json"""

import json
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image

request = json.loads(Path(sys.argv[1]).read_text())
answer = {"rows": {}, "tokens": {}}
for folder in request["tokenizers"]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    answer["tokens"][folder] = tokenizer(request["texts"])["input_ids"]
for folder in request["models"]:
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model, loading = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(
        folder, output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    for saved in (model, processor):  # as today's transformers writes a fine-tuned one
        saved.save_pretrained(f"{folder}-saved")
    answer["rows"][folder] = {}
    for file in request["pictures"]:
        picture = Image.open(file).convert("RGB")
        with torch.no_grad():
            outputs = model(
                **processor(text=[request["phrases"]], images=picture, return_tensors="pt")
            )
        (found,) = processor.post_process_grounded_object_detection(
            outputs, threshold=0, target_sizes=[picture.size[::-1]]
        )
        columns = (found["labels"][:, None], found["scores"][:, None], found["boxes"])
        answer["rows"][folder][file] = torch.hstack(columns).tolist()
Path(sys.argv[2]).write_text(json.dumps(answer))
