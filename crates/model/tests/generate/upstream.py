"""Writes `upstream.zip`: other programs' answers for the third-party models, which are not stored themselves.

Usage: upstream.py MODELS, with torch, onnxruntime and h5py. MODELS is the folder that RECURRA_TEST_MODELS names.
"""

import sys
import wave
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import torch
from archive import save

FOLDER = Path(sys.argv[1])
rng = np.random.default_rng(0)


def frames(name, window, hop):
    with wave.open(str(FOLDER / name)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
    return np.lib.stride_tricks.sliding_window_view(np.pad(samples, (window - hop, 0)), window)[::hop]


def spectra(hop):
    bins = np.fft.rfft(frames("gtcrn/mix.wav", 512, hop) * np.sqrt(np.hanning(513)[:512]))
    return np.stack([bins.real, bins.imag], -1).astype("f4")


def stream(name, frames, every):
    """The first output of every so many frames, and with the last frame's also the states that are small."""
    session = onnxruntime.InferenceSession(FOLDER / name)
    main, *ports = session.get_inputs()
    rate = {port.name: np.array(16000) for port in ports if port.name == "sr"}
    states = {
        port.name: np.zeros([size if isinstance(size, int) else 1 for size in port.shape], "f4")
        for port in ports
        if port.name != "sr"
    }
    runs = []
    for index, frame in enumerate(frames):
        outputs = session.run(None, {main.name: frame.astype("f4"), **rate, **states})
        states, is_last = dict(zip(states, outputs[1:])), index == len(frames) - 1
        if index % every == 0 or is_last:
            runs.append(
                (
                    {},
                    {
                        f"#{place}": array
                        for place, array in enumerate(outputs)
                        if place == 0 or is_last and array.size < 2000
                    },
                )
            )
    return b"", runs


def answered(module, tensors):
    module.load_state_dict(tensors)
    x = rng.integers(-8, 9, (6, 1, module.input_size)).astype("f4") / 8
    x = x.swapaxes(0, 1) if module.batch_first else x
    return b"", [({"input": x}, {"output": module(torch.tensor(x))[0].detach().numpy()})]


def checkpoint(name, key, prefix, cell):
    tensors = torch.load(FOLDER / name, map_location="cpu")
    tensors = {own.removeprefix(prefix): x for own, x in tensors.get(key, tensors).items() if own.startswith(prefix)}
    layers, sizes = (
        sum(own.startswith("weight_ih") for own in tensors) // 2,
        [tensors[f"weight_{kind}_l0"].shape[1] for kind in ("ih", "hh")],
    )
    return answered(cell(*sizes, layers, bidirectional=True), tensors)


def keras_lstm(name, layer):
    group = h5py.File(FOLDER / name)[f"{layer}/{layer}"]
    kernel, recurrent, bias = (torch.tensor(group[f"{own}:0"][()]) for own in ("kernel", "recurrent_kernel", "bias"))
    tensors = {"weight_ih_l0": kernel.T, "weight_hh_l0": recurrent.T, "bias_ih_l0": bias, "bias_hh_l0": 0 * bias}
    return answered(torch.nn.LSTM(len(kernel), len(recurrent), batch_first=True), tensors)


def tagger(name):
    text = rng.integers(32, 127, (2, 40), np.uint8)
    return b"", [
        ({"input": text}, {"output": onnxruntime.InferenceSession(FOLDER / name).run(None, {"input": text})[0]})
    ]


speech = frames("silero-vad/test.wav", 576, 512)[:, None]
cases = {name: stream(f"silero-vad/{name}", speech, 5) for name in ("silero_vad.onnx", "silero_vad_op18_ifless.onnx")}
for name, make, *arguments in [
    ("dtln/model_1.onnx", stream, np.hypot(*spectra(128).transpose(2, 0, 1))[:, None, None], 200),
    ("dtln/model_2.onnx", stream, frames("gtcrn/mix.wav", 512, 128)[:, None, None], 200),
    ("gtcrn/gtcrn.onnx", stream, spectra(256)[:, None, :, None], 200),
    ("tract-bilstm/model.onnx", tagger),
    ("metapredict/meta_predict_disorder_100e_v1.pt", checkpoint, None, "lstm.", torch.nn.LSTM),
    ("metapredict/epoch029_val_loss959.58.ckpt", checkpoint, "state_dict", "lstm.", torch.nn.LSTM),
    ("gtcrn/model_trained_on_dns3.tar", checkpoint, "model", "dpgrnn2.intra_rnn.rnn1.", torch.nn.GRU),
    ("dtln/model.h5", keras_lstm, "lstm_1"),
]:
    cases[name] = make(name, *arguments)
save("upstream", cases)
