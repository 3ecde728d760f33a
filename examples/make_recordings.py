"""Makes the example recordings: dry.wav and wet.wav to train on, and guitar.wav to play.

The strings are synthesised and the overdrive is the formula below, so no file holds anyone's
recording. Needs only NumPy.
"""

import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Signal = NDArray[np.float64]

RATE = 22_050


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


def save_wav(path: Path, signal: Signal) -> None:
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(RATE)
        file.writeframes(np.round(signal * 32768).astype("<i2").tobytes())


def main() -> None:
    rng, folder = np.random.default_rng(0), Path(__file__).parent

    # Notes and chords of every loudness, in no order, so that any part is a fair sample.
    practice = [
        rng.uniform(0.02, 0.8) * play(int(rng.integers(40, 64)), 0.15, rng)
        for _ in range(16)
        for play in (pluck, power_chord)
    ]
    dry = np.concatenate(practice)
    save_wav(folder / "dry.wav", dry)
    save_wav(folder / "wet.wav", overdrive(dry))

    chords = [(40, 0.3), (43, 0.3), (45, 0.45), (40, 0.95)]
    riff = 0.6 * np.concatenate([power_chord(*chord, rng) for chord in chords])
    save_wav(folder / "guitar.wav", riff)


if __name__ == "__main__":
    main()
