// The scenes of tests/it/scripts/node.rs. The argument names one.
"use strict";
const crypto = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");
const { Worker, isMainThread } = require("node:worker_threads");

const cell = new Int32Array(new SharedArrayBuffer(4));
let isTraced = false;

function ready() {
  fs.writeSync(1, `ready ${process.versions.node.split(".")[0]}\n`);
}

// Prints its caller's backtrace, with the line that each function starts on.
function trace(result) {
  if (isTraced) return result;
  isTraced = true;
  Error.stackTraceLimit = Infinity;
  Error.prepareStackTrace = (_error, sites) => sites;
  const folded = (site) => {
    const name = site.getFunctionName() || "<anonymous>";
    const file = site.getFileName();
    return file ? `${name} (${path.basename(file)}:${site.getEnclosingLineNumber()})` : name;
  };
  fs.writeSync(1, `trace ${new Error().stack.slice(1).reverse().map(folded).join(";")}\n`);
  ready();
  return result;
}

// So many locals that V8 keeps their names in a table.
const locals = Array.from({ length: 80 }, (_, index) => `v${index}`);
const crowded = vm.runInThisContext(
  `(function crowded(next) { let ${locals}; next(() => [${locals}]); })`,
  { filename: "crowded.js", lineOffset: 6 },
);

const handlers = {};
handlers.inferred = function (milliseconds) {
  // C calls this back.
  const getter = { get 待つ() { return doze(milliseconds); } };
  return structuredClone(getter);
};

function doze(milliseconds) {
  for (;;) Atomics.wait(cell, 0, 0, trace(milliseconds));
}

class Order {
  constructor(milliseconds) {
    [milliseconds].forEach(this.größe);
  }

  größe(milliseconds) {
    crowded(() => handlers.inferred(milliseconds));
  }
}

function sleeps() {
  setImmediate(() => new Order(1e9));
}

function naps() {
  setImmediate(() => new Order(10));
}

function worker() {
  if (isMainThread) new Worker(__filename, { argv: ["worker"] });
  else naps();
}

function step(isOptimized) {
  return Atomics.wait(cell, 0, isOptimized ? 0 : 1, 10);
}

function pause(isOptimized) {
  return step(isOptimized);
}

// It needs --allow-natives-syntax, and --no-turbo-inlining to keep every frame.
function compiled() {
  const native = (call, f) => new Function("f", `return %${call}(f)`)(f);
  for (const f of [step, pause]) {
    native("PrepareFunctionForOptimization", f);
    f(true);
    f(false);
    native("OptimizeFunctionOnNextCall", f);
    f(true);
  }
  ready();
  for (;;) pause(true);
}

function crunch(sum) {
  const kept = [];
  for (let i = 0; i < 100000; i++) kept[i % 1000] = { sum: (sum = (sum * 31 + i) % 1000003) };
  return kept[0].sum;
}

function spins() {
  ready();
  for (let sum = 0; ; ) sum = crunch(sum);
}

function readInput() {
  return fs.readSync(0, Buffer.alloc(1));
}

function blocks() {
  ready();
  readInput();
}

// Its pool has been used, and has nothing to do.
function rests() {
  crypto.pbkdf2("password", "salt", 1, 16, "sha256", ready);
  setInterval(() => {}, 1e9);
}

function feeds() {
  while (Atomics.wait(cell, 0, 0, 10)) ready();
}

// Hashes fill the pool, and a read queues behind them.
function hashes() {
  const hash = () => crypto.pbkdf2("password", "salt", 100000, 16, "sha256", hash);
  const read = () => fs.readFile(__filename, read);
  for (let i = 0; i < 8; i++) hash();
  read();
  ready();
}

// Each script is collected, and the next takes its place. It needs --expose-gc.
function evals() {
  ready();
  for (let round = 0; ; round++) {
    const filename = `https://user:SECRET@host/script${round % 8}.js?token=SECRET`;
    vm.runInThisContext(`(cell) => Atomics.wait(cell, 0, 0, 10) // ${round}`, { filename })(cell);
    globalThis.gc();
  }
}

({ evals, feeds, hashes, sleeps, naps, worker, compiled, spins, blocks, rests })[process.argv[2]]();
