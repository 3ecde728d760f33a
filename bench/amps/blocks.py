"""Times whole amp models through the C library, beside any other players.

cargo build --release
python bench/amps/blocks.py [PLAYER...]

A player is a program with the arguments and the output of player.c. The models are GuitarML files with random weights, a
dense head and a skip. Times are microseconds for a block, and the speedup is over the fastest other player.
"""

import argparse
import json
import math
import random
import subprocess
import tempfile
from pathlib import Path
from statistics import geometric_mean

HERE = Path(__file__).resolve().parent
# Each is the cell, its units, its layers and its inputs.
MODELS = [("LSTM", units, 1, 1) for units in (8, 12, 16, 20, 40)] + [("GRU", units, 1, 1) for units in (8, 12, 24)]
OTHERS = [
    ("LSTM", 10, 1, 1),
    ("LSTM", 32, 1, 1),
    ("GRU", 16, 1, 1),
    ("LSTM", 8, 2, 1),
    ("LSTM", 16, 2, 1),
    ("LSTM", 12, 1, 3),
]


def model(cell: str, units: int, layers: int, inputs: int) -> str:
    uniform, outputs = random.Random(0).uniform, units * (4 if cell == "LSTM" else 3)

    def row(length: int) -> list[float]:
        return [uniform(-1, 1) / math.sqrt(units) for _ in range(length)]

    weights: dict[str, object] = {"lin.weight": [row(units)], "lin.bias": row(1)}
    for layer in range(layers):
        for side, depth in ("ih", units if layer else inputs), ("hh", units):
            weights[f"rec.weight_{side}_l{layer}"] = [row(depth) for _ in range(outputs)]
            weights[f"rec.bias_{side}_l{layer}"] = row(outputs)
    sizes = {"hidden_size": units, "num_layers": layers, "input_size": inputs, "output_size": 1}
    return json.dumps(
        {"model_data": {"model": "SimpleRNN", "unit_type": cell, "skip": 1, **sizes}, "state_dict": weights}
    )


def play(player: Path, file: Path, block: int) -> tuple[float, float]:
    time, energy = subprocess.run([player, file, str(block), "0.03"], check=True, stdout=subprocess.PIPE).stdout.split()
    return float(time), float(energy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("players", nargs="*", type=Path)
    parser.add_argument("--block", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        own, file, library = Path(folder, "recurra"), Path(folder, "amp.json"), HERE.parents[1] / "target/release"
        flags = [f"-I{HERE.parents[1]}/crates/c/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lrecurra_c", "-lm"]
        subprocess.run(["cc", "-O2", HERE / "player.c", "-o", own, *flags], check=True)
        players = [own, *(player.resolve() for player in arguments.players)]
        print("| Cell, units, layers, inputs | " + " | ".join(player.name for player in players) + " | Speedup |")
        for group in MODELS, OTHERS:
            speedups = []
            for sizes in group:
                file.write_text(model(*sizes))
                rounds = [[play(player, file, arguments.block) for player in players] for _ in range(arguments.rounds)]
                times, energies = zip(*map(min, zip(*rounds, strict=True)), strict=True)
                if not math.isclose(min(energies), max(energies), rel_tol=1e-3):
                    raise SystemExit(f"the players' outputs differ on {sizes}: {energies}")
                speedups.append(min(times[1:], default=times[0]) / times[0])
                print("|", *sizes, "|", *(f"{time:.3f} |" for time in times), f"{speedups[-1]:.2f} |", flush=True)
            print(f"Geometric mean {geometric_mean(speedups):.2f}")


if __name__ == "__main__":
    main()
