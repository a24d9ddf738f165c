// Says "ready", then for each line of input blocks under a function that only a perf map names.
const fs = require("fs");

const cell = new Int32Array(new SharedArrayBuffer(4));

function dozeInScript() {
  return Atomics.wait(cell, 0, 0, 300);
}

fs.writeSync(1, "ready\n");
while (fs.readSync(0, Buffer.alloc(1)) > 0) {
  dozeInScript();
  fs.writeSync(1, "slept\n");
}
