// A scripted gateway. It runs in a worker, since a guard blocks the thread that calls it.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";

/** Starts a replay that lasts for the test, and answers each call with the instruction. Returns what it is told. */
export async function replay(t, instruction) {
  const worker = new Worker(new URL(import.meta.url), { workerData: { call: 0, text: "", ...instruction } });
  const [port] = await once(worker, "message");
  process.env.SPANREPLAY_GATEWAY = `http://127.0.0.1:${port}`;
  t.after(() => {
    delete process.env.SPANREPLAY_GATEWAY;
    return worker.terminate();
  });
  return async (topic) => {
    worker.postMessage(topic);
    return (await once(worker, "message"))[0];
  };
}

if (!isMainThread) {
  const told = [];
  const server = createServer(async (request, response) => {
    told.push([request.url, await json(request)]);
    response.end(JSON.stringify(workerData));
  });
  server.listen(0, "127.0.0.1", () => parentPort.postMessage(server.address().port));
  parentPort.on("message", (topic) => {
    parentPort.postMessage(told.filter(([path]) => path === `/guard/${topic}`).map(([, message]) => message));
  });
}
