"""Exports a folder that transformers saved, with its configs. No code in it runs."""

import sys
from pathlib import Path
from typing import Any

_PHOTO = (640, 480)


def main(folder: str, graph: str) -> None:
    import torch
    import transformers
    from PIL import Image

    safely = {"local_files_only": True, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(folder, **safely)
    detects = any(name.endswith("ObjectDetection") for name in config.architectures or ())
    kind = "AutoModelForObjectDetection" if detects else "AutoModelForImageClassification"
    model, loading = getattr(transformers, kind).from_pretrained(
        folder, output_loading_info=True, **safely
    )
    if missing := sorted(loading["missing_keys"]):  # transformers would leave them random
        raise ValueError(f"it is neither a detector nor a classifier, as it has no {missing[0]}")
    processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
    outputs = ["logits", "pred_boxes"] if detects else ["logits"]

    class Ports(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, pixel_values: Any) -> tuple[Any, ...]:
            found = self.model(pixel_values=pixel_values)
            return tuple(found[name] for name in outputs)

    sample = processor(Image.new("RGB", _PHOTO), return_tensors="pt")["pixel_values"]
    keeps_shape = detects and sample.shape[2] != sample.shape[3]
    axes = {0: "batch", **({2: "height", 3: "width"} if keeps_shape else {})}
    torch.onnx.export(
        Ports().eval(),
        (sample,),
        graph,
        input_names=["pixel_values"],
        output_names=outputs,
        dynamic_axes={"pixel_values": axes},
        opset_version=17,
        dynamo=False,
    )
    model.config.save_pretrained(Path(graph).parent)
    processor.save_pretrained(Path(graph).parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
