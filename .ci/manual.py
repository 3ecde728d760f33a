"""Runs the examples in the README and in docs/, on the tests' build and with stand-ins for the user's files.

A page's blocks of Rust make one program, as do those of Python, C, C++ and JavaScript. Of its shell lines, those that start `recurra` or an
example are run. The rest build, install or time something. It needs NumPy, onnx, PyTorch and the package itself.

With a commit as its argument, it runs the examples of that commit's manual on today's code.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parent.parent
# Third-party files, by the names that the pages give them.
UPSTREAM = {
    "silero_vad.onnx": "silero-vad/silero_vad.onnx",
    "frame.npz": "silero-vad/frame.npz",
    "gtcrn.onnx": "gtcrn/gtcrn.onnx",
    "speech.wav": "gtcrn/mix.wav",
}
FEATURES, UNITS = 7, 4


def build() -> dict[str, Path]:
    """The libraries and the programs, by crate and kind."""
    command = ["cargo", "build", "--quiet", "--lib", "--bins", "--examples", "--test=engine", "--message-format=json"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    files = [(entry["target"], file) for entry in map(json.loads, lines) for file in entry.get("filenames", [])]
    return {target["name"] + Path(file).suffix: Path(file) for target, file in files}


def write_stand_ins(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def noise(*shape: int) -> Any:
        return rng.uniform(-0.5, 0.5, shape).astype("f4")

    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(ROOT / "examples/guitar.wav", folder / "dry.wav")
    sizes = {"input_size": 1, "hidden_size": 1, "num_layers": 1}
    (folder / "amp.nam").write_text(json.dumps({"architecture": "LSTM", "config": sizes, "weights": [0.5] * 16}))
    dense = {"type": "dense", "shape": [None, None, 1], "weights": [[[1], [1], [1]]]}
    (folder / "pedal.json").write_text(json.dumps({"in_shape": [None, None, 3], "layers": [dense]}))

    w, r = noise(4 * UNITS, FEATURES), noise(4 * UNITS, UNITS)
    places = {"ih": (w, [0, w.nbytes]), "hh": (r, [w.nbytes, w.nbytes + r.nbytes])}
    tensors = {
        f"lstm.weight_{side}_l0": {"dtype": "F32", "shape": array.shape, "data_offsets": offsets}
        for side, (array, offsets) in places.items()
    }
    header = json.dumps(tensors).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + w.tobytes() + r.tobytes())
    graph = (
        f"(float[T, N, {FEATURES}] x) => (float[T, 1, N, {UNITS}] y) {{ y = LSTM <hidden_size = {UNITS}> (x, w, r) }}"
    )
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> lstm {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a[None], name) for name, a in [("w", w), ("r", r)])
    for name in ("model.onnx", "tagger.onnx"):
        onnx.save(model, folder / name)

    keras = ROOT / "crates/reference/golden/keras"
    shutil.copy(keras / "gru_reset_after.keras", folder / "forecaster.keras")
    with (
        zipfile.ZipFile(keras / "embedding_lstm_softmax.keras") as old,
        zipfile.ZipFile(folder / "tagger.keras", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"input_layer"', b'"tokens"'))

    cases = zipfile.Path(ROOT / "crates/model/tests/files/tflite-models.zip", "cases.safetensors").read_bytes()
    start = 8 + int.from_bytes(cases[:8], "little")
    first, end = json.loads(cases[8:start])["cell-GRU-open-keras3 model"]["data_offsets"]
    (folder / "keywords.tflite").write_bytes(cases[start + first : start + end])
    np.save(folder / "features", noise(20, 3))

    np.savetxt(folder / "series.csv", noise(60, FEATURES), delimiter=",")
    np.savez(folder / "inputs.npz", x=noise(5, 2, FEATURES))
    shapes = {"x": (5, 2, FEATURES), "sample": (5, 2, FEATURES), "h": (1, 2, UNITS), "spectra": (3, 1, 257, 1, 2)}
    for name, shape in shapes.items():
        np.save(folder / name, noise(*shape))
    if models := os.environ.get("RECURRA_TEST_MODELS"):
        for name, path in UPSTREAM.items():
            shutil.copy(Path(models, path), folder / name)


def can_run(example: str) -> bool:
    lacks_model = "RECURRA_TEST_MODELS" not in os.environ and any(name in example for name in UPSTREAM)
    lacks_gpu = "RECURRA_TEST_GPU" not in os.environ and "gpu" in example
    if lacks_model or lacks_gpu:
        print(f"skipped, for want of a {'model' if lacks_model else 'GPU'}: {example.splitlines()[0]}")
    return not (lacks_model or lacks_gpu)


def commands(page: str, folder: Path, built: dict[str, Path]) -> list[list[object]]:
    """Those that run a page's examples."""

    def blocks(language: str) -> list[str]:
        return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)

    def source(language: str, name: str, template: str) -> bool:
        code = "\n".join(filter(can_run, blocks(language)))
        (folder / name).write_text(template.replace("CODE", code))
        return bool(code)

    found: list[list[object]] = []
    for line in "".join(blocks("sh")).replace("\\\n", "").splitlines():
        line = re.sub(r"^(recurra|cargo run --release --)(?= )", str(built["recurra"]), line)
        line = re.sub(r"^cargo run --release --example (\w+) --", lambda match: f"{built[match[1]]} --updates 10", line)
        if line.startswith("/") and can_run(line):
            found.append(["sh", "-c", line])
    if source("python", "page.py", "CODE"):
        found.append([sys.executable, "page.py"])
    if source("rust", "page.rs", "fn main() -> Result<(), Box<dyn std::error::Error>> {\nCODE Ok(()) }"):
        crates = [
            f"--extern={name}={built[f'{name}.rlib']}"
            for name in ("recurra", "recurra_model", "recurra_gpu", "fastrand")
        ]
        search = f"-Ldependency={built['fastrand.rlib'].parent}"
        found += [
            ["rustc", "--edition=2024", "-Aunused_variables", "-Cstrip=debuginfo", "page.rs", search, *crates],
            ["./page"],
        ]
    # The package is built with the other checks of WebAssembly, and not here.
    if (ROOT / "js/dist/recurra-all.wasm").exists() and source("js", "page.mjs", "CODE"):
        (folder / "node_modules").mkdir()
        (folder / "node_modules/recurra").symlink_to(ROOT)
        found.append(["node", "page.mjs"])
    elif blocks("js"):
        print("skipped, for want of the npm package: a page's JavaScript")
    library = [built["recurra_c.so"], f"-Wl,-rpath,{built['recurra_c.so'].parent}"]
    if source("cpp", "page.cpp", "CODE"):
        found += [
            ["c++", "-std=c++17", "-Werror", "-Wall", f"-I{ROOT}/crates/c/include", "page.cpp", *library],
            ["./a.out"],
        ]
    includes = "#include <stdio.h>\n#include <stdlib.h>\n#include <recurra.h>\n"
    if source("c", "page.c", includes + "int main(void) {\nCODE}"):
        found += [
            ["cc", "-Werror", "-Wall", f"-I{ROOT}/crates/c/include", "page.c", *library],
            ["./a.out"],
        ]
    return found


def broken_links(page: Path) -> list[str]:
    def exists(link: str) -> bool:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return anchor in (re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)

    return [link for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()) if not exists(link)]


def pages(commit: list[str]) -> dict[Path, str]:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

    if not commit:
        return {page: page.read_text() for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
    names = git("ls-tree", "--name-only", commit[0], "README.md", "docs/").split()
    return {ROOT / name: git("show", f"{commit[0]}:{name}") for name in names if name.endswith(".md")}


def main() -> int:
    built, passed, failed = build(), 0, 0
    for page, text in pages(sys.argv[1:]).items():
        for link in [] if sys.argv[1:] else broken_links(page):
            failed += 1
            print(f"{page.name}: the link to {link} is broken")
        with tempfile.TemporaryDirectory() as folder:
            write_stand_ins(Path(folder))
            for command in commands(text, Path(folder), built):
                done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
                passed, failed = passed + (not done.returncode), failed + bool(done.returncode)
                if done.returncode:
                    print(f"{page.name}: {' '.join(done.args)}\n{done.stderr}")
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0 or passed == 0)


if __name__ == "__main__":
    sys.exit(main())
