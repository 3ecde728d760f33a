// @ts-check
// Builds the npm package into js/dist. It compiles the C library to WebAssembly, unless it is given such a module.
// Usage: node js/build.mjs [MODULE.wasm]

import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const TARGET = "wasm32-unknown-unknown";
/** Cargo's features for each module. The second is fetched only for a file that the first cannot load. */
const MODULES = { "recurra.wasm": "amp,onnx,packed,resample", "recurra-all.wasm": "amp,keras,onnx,packed,pytorch,resample,tflite" };
const given = process.argv[2] && resolve(process.argv[2]);
process.chdir(fileURLToPath(new URL("..", import.meta.url)));

/**
 * @param {string} features
 * @returns {string} The path of the module.
 */
function compile(features) {
  const what = ["--package", "recurra-c", "--crate-type", "cdylib", "--no-default-features", "--features", features];
  // The kernels ask for SIMD themselves. This gives it to the loops around them too.
  const simd = `target.${TARGET}.rustflags=["-Ctarget-feature=+simd128"]`;
  const how = ["--locked", "--profile", "small", "--target", TARGET, "--config", simd];
  execFileSync("cargo", ["rustc", ...what, ...how], { stdio: ["ignore", 2, 2] });
  return join(process.env.CARGO_TARGET_DIR ?? "target", TARGET, "small", "recurra_c.wasm");
}

rmSync("js/dist", { recursive: true, force: true });
// Each entry is one file. A bundler copies the worklet as an asset, and would leave its imports behind.
await build({
  entryPoints: ["js/src/browser.ts", "js/src/node.ts", "js/src/worklet.ts"],
  outdir: "js/dist",
  bundle: true,
  format: "esm",
  target: "es2022",
  external: ["node:*"],
  define: { PACKAGE_VERSION: JSON.stringify(JSON.parse(readFileSync("package.json", "utf8")).version) },
});
for (const [name, features] of Object.entries(MODULES)) copyFileSync(given || compile(features), join("js/dist", name));
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", "--project", "js"], { stdio: ["ignore", 2, 2] });
