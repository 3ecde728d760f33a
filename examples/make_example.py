"""Makes the example files: guitar.wav, and amp.json, an LSTM fitted to an overdrive.

The strings are synthesised and the overdrive is the formula below, so neither file holds
anyone's recording or model. Needs only NumPy, and about a minute on one core.
"""

import json
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Signal = NDArray[np.float64]
# GuitarML's network under PyTorch's names: an LSTM, a linear head and a skip connection.
Weights = dict[str, Signal]

RATE = 22_050
HIDDEN = 12
# Training uses many short clips, each of which lets the state settle before it is scored.
CLIP, SETTLE, BATCH, UPDATES = 192, 64, 32, 3000
PEAK_LEARNING_RATE = 0.03


def pluck(note: int, seconds: float, rng: np.random.Generator) -> Signal:
    """A string plucked near its bridge: harmonics that die faster the higher they are."""
    time = np.arange(round(seconds * RATE)) / RATE
    pitch = 440.0 * 2.0 ** ((note - 69) / 12)
    position = rng.uniform(0.1, 0.2)
    sound = np.zeros_like(time)
    for k in range(1, int(5000 / pitch)):
        level = np.sin(np.pi * k * position) / k**1.3
        decay = np.exp(-time * (1.5 + 0.004 * k * pitch))
        sound += level * decay * np.sin(2 * np.pi * k * pitch * time)
    # Short fades keep the ends from clicking.
    sound *= np.clip(np.minimum(time / 0.002, (seconds - time) / 0.02), 0, 1)
    return sound / float(np.abs(sound).max())


def power_chord(root: int, seconds: float, rng: np.random.Generator) -> Signal:
    """The root, fifth and octave of a MIDI note, strummed downwards."""
    chord = np.zeros(round(seconds * RATE))
    for string, interval in enumerate((0, 7, 12)):
        delay = string * RATE // 125
        chord[delay:] += pluck(root + interval, (len(chord) - delay) / RATE, rng)
    return chord / float(np.abs(chord).max())


def low_pass(signal: Signal, corner_hz: float) -> Signal:
    """A one-pole filter, applied as its impulse response."""
    pole = np.exp(-2 * np.pi * corner_hz / RATE)
    return np.convolve(signal, (1 - pole) * pole ** np.arange(256))[: len(signal)]


def overdrive(dry: Signal) -> Signal:
    """The effect to imitate: a bass cut, an asymmetric soft clip and a tone control."""
    boosted = 14 * (dry - 0.7 * low_pass(dry, 400))
    clipped = np.tanh(boosted + 0.2) - np.tanh(0.2)
    return low_pass(0.45 * clipped, 3000)


def initial_weights(rng: np.random.Generator) -> Weights:
    shapes = {
        "rec.weight_ih_l0": (4 * HIDDEN, 1),
        "rec.weight_hh_l0": (4 * HIDDEN, HIDDEN),
        "rec.bias_ih_l0": (4 * HIDDEN,),
        "rec.bias_hh_l0": (4 * HIDDEN,),
        "lin.weight": (1, HIDDEN),
        "lin.bias": (1,),
    }
    bound = HIDDEN**-0.5
    return {name: rng.uniform(-bound, bound, shape) for name, shape in shapes.items()}


class Pass:
    """One run of the network over `dry`, of shape [steps, clips, 1]."""

    def __init__(self, weights: Weights, dry: Signal) -> None:
        steps, clips, _ = dry.shape
        self.weights, self.dry = weights, dry
        # Index t holds the states before step t.
        self.h = np.zeros((steps + 1, clips, HIDDEN))
        self.c = np.zeros((steps + 1, clips, HIDDEN))
        self.gates = np.zeros((steps, 4, clips, HIDDEN))

        bias = weights["rec.bias_ih_l0"] + weights["rec.bias_hh_l0"]
        driven = dry * weights["rec.weight_ih_l0"].T + bias
        for t in range(steps):
            z = driven[t] + self.h[t] @ weights["rec.weight_hh_l0"].T
            z = z.reshape(clips, 4, HIDDEN).swapaxes(0, 1)
            self.gates[t] = 1 / (1 + np.exp(-z))
            self.gates[t, 2] = np.tanh(z[2])
            i, f, g, o = self.gates[t]
            self.c[t + 1] = f * self.c[t] + i * g
            self.h[t + 1] = o * np.tanh(self.c[t + 1])
        self.wet = self.h[1:] @ weights["lin.weight"].T + weights["lin.bias"] + dry

    def gradients(self, d_wet: Signal) -> Weights:
        """Backpropagation through time, from the loss's gradient in `wet`."""
        steps, clips, _ = d_wet.shape
        d_z = np.zeros((steps, clips, 4 * HIDDEN))
        d_h, d_c = np.zeros((2, clips, HIDDEN))
        for t in reversed(range(steps)):
            i, f, g, o = self.gates[t]
            squashed = np.tanh(self.c[t + 1])
            d_h = d_h + d_wet[t] * self.weights["lin.weight"]
            d_c = d_c + d_h * o * (1 - squashed**2)
            d_i = d_c * g * i * (1 - i)
            d_f = d_c * self.c[t] * f * (1 - f)
            d_g = d_c * i * (1 - g**2)
            d_o = d_h * squashed * o * (1 - o)
            d_z[t] = np.concatenate([d_i, d_f, d_g, d_o], axis=1)
            d_h, d_c = d_z[t] @ self.weights["rec.weight_hh_l0"], d_c * f

        tokens = (0, 1)
        return {
            "rec.weight_ih_l0": np.tensordot(d_z, self.dry, (tokens, tokens)),
            "rec.weight_hh_l0": np.tensordot(d_z, self.h[:-1], (tokens, tokens)),
            "rec.bias_ih_l0": d_z.sum(tokens),
            "rec.bias_hh_l0": d_z.sum(tokens),
            "lin.weight": np.tensordot(d_wet, self.h[1:], (tokens, tokens)),
            "lin.bias": d_wet.sum(tokens),
        }


def learning_rate(update: int) -> float:
    """A linear rise over the first tenth of training, times a cosine fall."""
    done = update / UPDATES
    return float(PEAK_LEARNING_RATE * min(10 * done, 1) * np.cos(np.pi / 2 * done) ** 2)


def fit(dry: Signal, rng: np.random.Generator) -> Weights:
    """Minimises the error-to-signal ratio with Adam, clipping the gradient's norm at 1."""
    wet = overdrive(dry)
    weights = initial_weights(rng)
    mean = {name: np.zeros_like(value) for name, value in weights.items()}
    square = {name: np.zeros_like(value) for name, value in weights.items()}
    for update in range(1, UPDATES + 1):
        starts = rng.integers(len(dry) - CLIP, size=(BATCH, 1))
        clips = np.arange(CLIP)[:, None, None] + starts
        run = Pass(weights, dry[clips])
        d_wet = 2 * (run.wet - wet[clips]) / np.sum(wet[clips][SETTLE:] ** 2)
        d_wet[:SETTLE] = 0
        gradients = run.gradients(d_wet)

        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients.values()))
        for name, gradient in gradients.items():
            clipped = gradient / max(norm, 1)
            mean[name] += 0.1 * (clipped - mean[name])
            square[name] += 0.001 * (clipped**2 - square[name])
            spread = np.sqrt(square[name] / (1 - 0.999**update)) + 1e-8
            step = mean[name] / (1 - 0.9**update) / spread
            weights[name] -= learning_rate(update) * step
    return weights


def save_wav(path: Path, signal: Signal) -> None:
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(RATE)
        file.writeframes(np.round(signal * 32768).astype("<i2").tobytes())


def save_model(path: Path, weights: Weights) -> None:
    model_data = {
        "model": "SimpleRNN",
        "unit_type": "LSTM",
        "input_size": 1,
        "hidden_size": HIDDEN,
        "output_size": 1,
        "num_layers": 1,
        "skip": 1,
        "bias_fl": True,
        "sample_rate": RATE,
    }
    state_dict = {name: value.round(6).tolist() for name, value in weights.items()}
    document = {"model_data": model_data, "state_dict": state_dict}
    path.write_text(json.dumps(document) + "\n")


def main() -> None:
    rng = np.random.default_rng(0)

    practice = [
        rng.uniform(0.02, 0.8) * play(int(rng.integers(40, 64)), 0.4, rng)
        for play in (pluck, power_chord)
        for _ in range(30)
    ]
    weights = fit(np.concatenate(practice), rng)

    chords = [(40, 0.3), (43, 0.3), (45, 0.45), (40, 0.95)]
    riff = 0.6 * np.concatenate([power_chord(*chord, rng) for chord in chords])
    found, wanted = Pass(weights, riff[:, None, None]).wet.ravel(), overdrive(riff)
    error = np.sum((found - wanted) ** 2) / np.sum(wanted**2)
    print(f"error-to-signal ratio on the riff, which was not trained on: {error:.5f}")

    folder = Path(__file__).parent
    save_wav(folder / "guitar.wav", riff)
    save_model(folder / "amp.json", weights)


if __name__ == "__main__":
    main()
