// usage: members.mjs HOST PORT PAGE. Serves the file PAGE, and hashes a password for /login.

import { pbkdf2 } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { argv } from "node:process";
import { promisify } from "node:util";

const [host, port, page] = argv.slice(2);
const deriveKey = promisify(pbkdf2);

function hashPassword(password) {
  return deriveKey(password, "a member's salt", 200_000, 32, "sha256");
}

function readPage() {
  return readFile(page);
}

async function respond(request, response) {
  response.end(await (request.url === "/login" ? hashPassword("correct horse") : readPage()));
}

createServer(respond).listen(Number(port), host);
