"""What the generators share: they write their cases as one deflated safetensors file in `../files`."""

import json
import zipfile
from pathlib import Path

import numpy as np

FILES = Path(__file__).parent.parent / "files"


def save(name, cases):
    """`cases` maps a name to a model file's bytes and a list of runs, each its inputs and its outputs by name."""
    tensors = {}
    for case, (model, runs) in cases.items():
        tensors[f"{case} model"] = np.frombuffer(model, np.uint8)
        for index, (inputs, outputs) in enumerate(runs):
            for side, arrays in [("input", inputs), ("output", outputs)]:
                for key, array in arrays.items():
                    array = np.asarray(array)
                    tensors[f"{case} {index} {side} {key}"] = array.astype("<f4" if array.dtype.kind == "f" else "<i8")
    header, offset = {}, 0
    for key, array in tensors.items():
        dtype = {"u": "U8", "f": "F32", "i": "I64"}[array.dtype.kind]
        header[key] = {"dtype": dtype, "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    data = b"".join([len(text).to_bytes(8, "little"), text, *(array.tobytes() for array in tensors.values())])
    with zipfile.ZipFile(FILES / f"{name}.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("cases.safetensors"), data, zipfile.ZIP_DEFLATED, 9)
    print(f"{name}: {len(cases)} cases")
