// An HTTP server in which one request in 70 makes a synchronous call of a second. Prints its port.
"use strict";
const { execFileSync } = require("node:child_process");
const http = require("node:http");

let requests = 0;
const server = http.createServer((_request, response) => {
  if (++requests % 70 === 0) execFileSync("sleep", ["1"]);
  response.end("ok");
});
server.listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
