// Tests an exported policy against its own examples in Node, with the runtime that browsers use.
//
//   npm install onnxruntime-web && node play_onnx.mjs EXPORT

import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

const folder = process.argv[2];
const about = JSON.parse(readFileSync(`${folder}/policy.json`, "utf8"));
const session = await ort.InferenceSession.create(readFileSync(`${folder}/policy.onnx`));

// Takes a list of rows for each input, and gives a flat array for each output.
// Pass `next_state` on as the next call's `state`, which is zeros when an episode starts.
async function act(inputs) {
  const rows = Object.values(inputs)[0].length;
  const feeds = {};
  for (const [name, { dtype, shape }] of Object.entries(about.inputs)) {
    const convert = { int64: BigInt, string: String }[dtype] ?? ((x) => Number(x ?? NaN));
    feeds[name] = new ort.Tensor(dtype, inputs[name].flat(Infinity).map(convert), [rows, ...shape]);
  }
  const noise = session.inputMetadata.find(({ name }) => name === "noise");
  if (noise) {
    const numbers = Float32Array.from({ length: rows * noise.shape[1] }, Math.random);
    feeds.noise = new ort.Tensor(numbers, [rows, noise.shape[1]]);
  }
  const outputs = Object.entries(await session.run(feeds));
  return Object.fromEntries(outputs.map(([name, tensor]) => [name, [...tensor.data]]));
}

const outputs = await act(about.examples.inputs);
for (const [name, rows] of Object.entries(about.examples.outputs)) {
  const given = outputs[name];
  rows.flat(Infinity).forEach((wanted, i) => {
    const isNear = Math.abs(Number(given[i]) - wanted) <= 1e-3 * (1 + Math.abs(wanted));
    if (given[i] !== wanted && !isNear) throw new Error(`${name} is ${given[i]}, not ${wanted}`);
  });
  console.log(`${name}: ${given.slice(0, 8).join(", ")}, as the export says`);
}
