// Blocks under a function of its own, which only a perf map can name.
const cell = new Int32Array(new SharedArrayBuffer(4));

function dozeInScript() {
  return Atomics.wait(cell, 0, 0, 300);
}

dozeInScript();
