// The package and its demo in headless Chromium, which is on the PATH or named by CHROMIUM.

import { deepEqual, equal, match, ok } from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, extname, join } from "node:path";
import { after, before, describe, test } from "node:test";
import { chromium } from "playwright-core";
import { load } from "recurra";
import { adder, largestGap, path, tone, upstream } from "./support.mjs";

const TYPES = { ".html": "text/html", ".js": "text/javascript" };
const executablePath = process.env.CHROMIUM ?? process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);

describe("in a browser", { skip: !executablePath && "there is no Chromium" }, () => {
  let [server, browser] = [];
  before(async () => {
    server = createServer(({ url }, response) => {
      const file = path(new URL(url, "http://localhost").pathname.slice(1));
      if (!existsSync(file)) response.writeHead(404).end();
      else response.writeHead(200, { "content-type": TYPES[extname(file)] ?? "application/octet-stream" }).end(readFileSync(file));
    });
    await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
    browser = await chromium.launch({ executablePath, args: ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"] });
  });
  after(async () => {
    await browser?.close();
    server.close();
  });

  async function visit(context) {
    const [page, faults] = [await browser.newPage(), []];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => faults.push(error.message));
    context.after(() => page.close().then(() => deepEqual(faults, [])));
    await page.goto(`http://127.0.0.1:${server.address().port}/js/demo/index.html`);
    return page;
  }
  const text = async (page, id, pattern) => page.locator(id).filter({ hasText: pattern }).textContent();

  /** What a node makes of each channel, at 22.05 kHz. */
  function render(page, file, channels, options) {
    const inPage = async ([file, channels, options]) => {
      const { createNode } = await import("/js/dist/browser.js");
      const sizes = { numberOfChannels: channels.length, length: channels[0].length, sampleRate: 22050 };
      const [context, buffer] = [new OfflineAudioContext(sizes), new AudioBuffer(sizes)];
      for (const [channel, samples] of channels.entries()) buffer.getChannelData(channel).set(samples);
      const [source, node] = [new AudioBufferSourceNode(context, { buffer }), await createNode(context, Uint8Array.from(file), options)];
      source.connect(node).connect(context.destination);
      source.start();
      const result = await context.startRendering();
      return { delay: node.delay, channels: channels.map((_, channel) => Array.from(result.getChannelData(channel))) };
    };
    return page.evaluate(inPage, [Array.from(file), channels.map((samples) => Array.from(samples)), options]);
  }

  test("a node gives each channel the bits of a stream", async (context) => {
    const [page, file, inputs] = [await visit(context), readFileSync(path("examples/amp.json")), [tone(1024), tone(1024, 0.2)]];
    const [{ delay, channels }, model] = [await render(page, file, inputs, { rows: 2 }), await load(file)];
    for (const [channel, input] of inputs.entries()) {
      const stream = model.stream({ sampleRate: 22050 });
      deepEqual([delay, largestGap(channels[channel], stream.process(input))], [stream.delay, 0]);
    }
  });

  test("a node takes knobs, and asks for them", async (context) => {
    const [page, silence] = [await visit(context), [new Float32Array(512)]];
    ok(Math.abs((await render(page, adder, silence, { knobs: [0.25] })).channels[0].at(-1) - 0.5) < 1e-3);
    match(await render(page, adder, silence, {}).catch(String), /1 inputs after the audio/);
  });

  test("the demo plays a dropped model and recording, and fetches only the core", async (context) => {
    const [page, fetched] = [await visit(context), []];
    page.on("request", (request) => fetched.push(request.url()));
    await page.evaluate(async () => {
      const dataTransfer = new DataTransfer();
      for (const [name, type] of [["amp.json", "application/json"], ["guitar.wav", "audio/wav"]]) {
        dataTransfer.items.add(new File([await (await fetch(`/examples/${name}`)).blob()], name, { type }));
      }
      document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    });
    match(await text(page, "#status", /factor/), /real-time factor is 0\.\d/);
    await page.click("#play-output");
    const painted = () => document.querySelector("canvas").getContext("2d").getImageData(0, 300, 1600, 120).data.some(Boolean);
    ok(await page.evaluate(painted));
    deepEqual([await page.textContent("#problem"), fetched.filter((url) => url.endsWith(".wasm")).length], ["", 1]);
  });

  test("the demo names a bad file, and recovers", async (context) => {
    const page = await visit(context);
    await page.setInputFiles("#model", path("examples/guitar.wav"));
    match(await text(page, "#problem", /guitar/), /WAV audio/);
    await page.setInputFiles("#recording", path("examples/amp.json"));
    match(await text(page, "#problem", /amp/), /cannot decode it as audio/);
    await page.setInputFiles("#model", path("examples/amp.json"));
    await page.click("#microphone");
    match(await text(page, "#status", /Listening/), /headphones/);
    equal(await page.textContent("#problem"), "");
  });

  test("the demo lets go of a microphone that is granted after a stop", async (context) => {
    const page = await visit(context);
    await page.evaluate(() => {
      const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
      navigator.mediaDevices.getUserMedia = async (wishes) => {
        document.getElementById("stop").click();
        window.granted = await ask(wishes);
        return window.granted;
      };
    });
    await page.setInputFiles("#model", path("examples/amp.json"));
    await page.click("#microphone");
    await page.waitForFunction(() => window.granted?.getTracks().every((track) => track.readyState === "ended"));
  });

  const silero = upstream("silero-vad/silero_vad.onnx");
  test("the demo finds speech live with Silero VAD", { skip: silero.skip }, async (context) => {
    const page = await visit(context);
    await page.setInputFiles("#model", silero.file);
    await page.click("#microphone");
    match(await text(page, "#status", /Frames so far: \d\d/), /real-time factor/);
  });
});
