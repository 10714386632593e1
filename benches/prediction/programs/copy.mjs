// Copies each file of ./tree durably, sixteen at a time, through the event loop's thread pool.
import { open, readdir, readFile } from "node:fs/promises";

const paths = [];
for (const directory of await readdir("tree")) {
  for (const name of await readdir(`tree/${directory}`)) paths.push(`tree/${directory}/${name}`);
}

async function copyAll() {
  for (let path = paths.pop(); path; path = paths.pop()) {
    const bytes = await readFile(path);
    const out = await open(`${path}.copy`, "w");
    await out.write(bytes);
    await out.sync();
    await out.close();
  }
}

await Promise.all(Array.from({ length: 16 }, copyAll));
