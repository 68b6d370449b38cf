"""Writes tensors with the real libraries, and a case for each that expects its bytes back from a plain copy."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import safetensors.torch
import torch

cases = []


def expect(file: str, tensor: torch.Tensor) -> None:
    raw = Path(f"{len(cases)}.bin")
    packed = tensor.detach().clone(memory_format=torch.contiguous_format)
    raw.write_bytes(packed.reshape(-1).view(torch.uint8).numpy().tobytes())
    output = {"file": raw.name, "dtype": str(tensor.dtype), "shape": list(tensor.shape)}
    copy = {"op": "reduce_prod", "attrs": {"axes": []}}
    if "float8" in str(tensor.dtype):
        copy = {"op": "replication_pad", "attrs": {"padding": [0, 0]}}
    cases.append({"name": file, **copy, "inputs": [{"file": file}], "expect": [output]})


torch.manual_seed(0)
values = torch.rand(2, 3, 4) * 100
NAMES = """float64 float32 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool
complex64 complex128 float8_e5m2 float8_e4m3fn float8_e8m0fnu"""
for name in NAMES.split():
    signed = values - 50 if name.startswith(("int", "bool")) else values
    tensor = (signed > 0 if name == "bool" else signed).to(getattr(torch, name))
    if tensor.is_complex():
        tensor += 1j * values.flip(0)
    array = tensor.view(torch.uint8).numpy().view(getattr(ml_dtypes, name, name))
    torch.save(tensor, f"{name}.pt")
    onnx.save_tensor(onnx.numpy_helper.from_array(array, "x"), f"{name}.pb")
    files = [f"{name}.pt", f"{name}.pb"]
    if "float8" not in name:
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        onnx.save_tensor(onnx.helper.make_tensor("x", kind, array.shape, array.ravel()), f"{name}-typed.pb")
        files.append(f"{name}-typed.pb#x")
    if array.dtype.str != "<V1":
        np.save(f"{name}.npy", array)
        np.savez(f"{name}.npz", array)
        np.savez_compressed(f"{name}-small.npz", other=np.zeros(3), x=np.asfortranarray(array))
        files += [f"{name}.npy", f"{name}.npz", f"{name}-small.npz#x"]
    if name != "complex128":
        safetensors.torch.save_file({"x": tensor}, f"{name}.safetensors")
        files.append(f"{name}.safetensors")
    for file in files:
        expect(file, tensor)

wide = torch.rand(3, 70000).bfloat16()
tagged = values.clone()
tagged.note = "an attribute"
views = {
    "transposed": values.permute(2, 0, 1),
    "sliced": wide[1:, 5::9000],
    "expanded": values[1, :1].expand(5, 4),
    "scalar": values[1, 2, 3],
    "empty": values[:, 3:],
    "parameter": torch.nn.Parameter(values),
    "tagged": tagged,
}
layer = torch.nn.Linear(2, 3)
for protocol in [2, 5]:
    checkpoint = {"step": 2**40, "loss": 0.5, "model": layer.state_dict(), "batch": [views, (None, wide)]}
    torch.save(checkpoint, f"{protocol}.pth", pickle_protocol=protocol)
    expect(f"{protocol}.pth#model.weight", layer.weight)
    expect(f"{protocol}.pth#batch.1.1", wide)
    for key, view in views.items():
        expect(f"{protocol}.pth#batch.0.{key}", view)

Path("cases.jsonl").write_text("\n".join(json.dumps(case) for case in cases))


class Maker:
    """Makes a folder if it is ever unpickled."""

    def __reduce__(self) -> tuple[object, ...]:
        return os.mkdir, ("made",)


torch.save([Maker(), values], "code.pt")
torch.save(layer, "module.pt")
torch.save(values, "legacy.pt", _use_new_zipfile_serialization=False)
torch.save(values.to_sparse(), "sparse.pt")
torch.save((values * 1j).conj(), "conjugate.pt")
