// @ts-check
// Draws the input above the result.

const COLOURS = ["#2b7bd6", "#e07b1a", "#2a9d5c", "#c2419a"];

/** @typedef {{values: Float32Array, features: number}} Series Its values are `[steps, features]`. */

/**
 * Each column of pixels spans the least and the greatest of its steps. Only the first few features are drawn.
 * @param {HTMLCanvasElement} canvas
 * @param {Series[]} all
 * @returns {void}
 */
export function plot(canvas, all) {
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const [width, height] = [canvas.width, canvas.height / 2];
  pen.clearRect(0, 0, width, canvas.height);
  all.forEach(({ values, features }, lane) => {
    const steps = values.length / features;
    const [low, high] = [values.reduce((a, b) => Math.min(a, b), 0), values.reduce((a, b) => Math.max(a, b), 1e-6)];
    /** @type {(value: number) => number} */
    const y = (value) => height * (lane + 0.95 - (0.9 * (value - low)) / (high - low));
    COLOURS.slice(0, steps > 0 ? features : 0).forEach((colour, feature) => {
      pen.fillStyle = lane === 0 ? "gray" : colour;
      for (let x = 0; x < width; x++) {
        const [first, last] = [x, x + 1].map((edge) => Math.min(Math.floor((edge * steps) / width), steps - 1));
        let [least, most] = [Infinity, -Infinity];
        for (let step = first; step <= last; step++) {
          least = Math.min(least, values[step * features + feature]);
          most = Math.max(most, values[step * features + feature]);
        }
        pen.fillRect(x, y(most) - 1, 1, y(least) - y(most) + 2);
      }
    });
    pen.fillStyle = "gray";
    pen.font = "24px sans-serif";
    pen.fillText(`${lane === 0 ? "Input" : "Result"}: ${low.toFixed(2)} to ${high.toFixed(2)}`, 8, height * lane + 26);
  });
}
