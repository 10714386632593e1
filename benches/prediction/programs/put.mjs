// Puts keys into the etcd on a unix socket, from eight connections.
import { Agent, request } from "node:http";

const agent = new Agent({ keepAlive: true });
const options = { agent, socketPath: process.argv[2], path: "/v3/kv/put", method: "POST" };

function put(key) {
  return new Promise((resolve, reject) => {
    const body = JSON.stringify({ key: btoa(key), value: btoa("x".repeat(200)) });
    request(options, (reply) => reply.resume().on("end", resolve))
      .on("error", reject)
      .end(body);
  });
}

async function client(_, number) {
  for (let count = 0; count < 100; count++) await put(`${number}/${count}`);
}

await Promise.all(Array.from({ length: 8 }, client));
