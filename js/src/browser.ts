// The package in a page, a worker or a worklet, with or without a bundler.

import { type ModelNode, type NodeOptions, split, start } from "./audio-node.js";
import { type Build, Loader, type Source } from "./loader.js";
import type { LoadOptions, Model } from "./model.js";

export type { ModelNode, NodeOptions } from "./audio-node.js";
export * from "./exports.js";

// Bundlers look for just this form of URL, and copy the file.
const loader = new Loader(
  (place) => fetch(place),
  { core: () => new URL("./recurra.wasm", import.meta.url), all: () => new URL("./recurra-all.wasm", import.meta.url) },
);

/** Loads a model of any format. */
export async function load(source: Source, options: LoadOptions = {}): Promise<Model> {
  return (await loader.load(source, options)).model;
}

/** The compiled engine, for `loadSync`. With a `source`, this and later loads take that build from there. */
export function compile(build: Build = "core", source?: Source): Promise<WebAssembly.Module> {
  return loader.compile(build, source);
}

/** Makes an audio node that streams its input through a model, at the context's sample rate. */
export async function createNode(context: BaseAudioContext, source: Source, options: NodeOptions = {}): Promise<ModelNode> {
  if (!context.audioWorklet) throw new Error("audio worklets need a page that is served over HTTPS or from localhost");
  const added = context.audioWorklet.addModule(new URL("./worklet.js", import.meta.url));
  // Loading it here first picks the build, and spares the audio thread a file that does not load.
  const [{ module, file }] = await Promise.all([loader.load(source, split(options)[0]), added]);
  return start(context, { module, file, options });
}
