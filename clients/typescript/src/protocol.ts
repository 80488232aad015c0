/**
 * The guard's side of the guard protocol.
 *
 * Node's modules are loaded only in a replay, so that a guarded program still bundles for any other runtime.
 */

import type { MessagePort, Worker } from "node:worker_threads";

export const REPLAY_CLASSES = ["read_only", "idempotent", "side_effecting"] as const;
export type ReplayClass = (typeof REPLAY_CLASSES)[number];

export interface RetrievedDocument {
  id: string | null;
  content: string;
  metadata: Record<string, unknown>;
  score: number | null;
}

/** The gateway's answer to a call. */
export interface Instruction {
  action: "run" | "return" | "substitute" | "raise";
  call: number;
  text: string;
  raw?: string | null;
  seen?: string | null;
  error_type?: string | null;
  documents?: RetrievedDocument[] | null;
}

interface Exchange {
  status?: number;
  body?: string;
  error?: string;
}

const HEADERS = { "spanreplay-guard-protocol": "1", "spanreplay-guard-language": "typescript" };
const TIME_LIMIT_MS = 600_000; // the gateway may ask a model for a result

// A guarded function may be synchronous, and Node has no blocking HTTP client. So a worker makes the request while
// this thread waits. `agent: false` keeps it away from any proxy.
const WORKER_SOURCE = `
const { port, done } = process.getBuiltinModule("node:worker_threads").workerData;
port.on("message", ({ url, headers, body }) => {
  new Promise((resolve, reject) => {
    const request = process.getBuiltinModule("node:http").request(url, { method: "POST", headers, agent: false });
    request.on("error", reject).on("response", resolve).end(body);
  })
    .then(async (response) => ({ status: response.statusCode, body: Buffer.concat(await response.toArray()) + "" }))
    .catch((error) => ({ error: String(error) }))
    .then((exchange) => {
      port.postMessage(exchange);
      Atomics.store(done, 0, 1);
      Atomics.notify(done, 0);
    });
});`;

let sender: { worker: Worker; port: MessagePort; done: Int32Array } | undefined;

/** The address of the replay's gateway, or undefined outside a replay. */
export function currentGateway(): string | undefined {
  return globalThis.process?.env?.SPANREPLAY_GATEWAY || undefined;
}

/** Ends the process. Any exception could be caught, and the program would carry on as if the tool had only failed. */
export function stop(reason: string): never {
  try {
    process.getBuiltinModule("node:fs").writeSync(2, `${reason}\n`);
    process.exit(1);
  } finally {
    process.kill(process.pid, "SIGKILL"); // a test runner may have replaced process.exit
  }
}

/** Sends a message and returns the answer. Stops the program if there is none. */
export function send(gateway: string, topic: string, message: object): unknown {
  try {
    return exchange(gateway, topic, message);
  } catch (error) {
    return stop((error as Error).message);
  }
}

/** Tells the gateway of a guard. A failure is left to the first call, so that importing a module never ends a program. */
export function declare(name: string, replayClass: ReplayClass): void {
  const gateway = currentGateway();
  try {
    if (gateway) exchange(gateway, "declare", { name, replay_class: replayClass });
  } catch {}
}

/** Tells a replay that the turn is over: the agent has answered, or waits for approval. Otherwise it does nothing. */
export function endTurn(): void {
  const gateway = currentGateway();
  if (gateway) send(gateway, "end_turn", {});
}

function exchange(gateway: string, topic: string, message: object): unknown {
  let status: number | undefined;
  let answer: { error?: { message?: string } };
  try {
    const url = new URL(`${gateway}/guard/${topic}`);
    if (url.protocol !== "http:" || url.hostname !== "127.0.0.1") throw new Error("it is not on this machine");
    const reply = post(url.href, JSON.stringify(message));
    if (reply.body === undefined) throw new Error(reply.error);
    status = reply.status;
    answer = JSON.parse(reply.body);
  } catch (error) {
    throw new Error(
      `The replay's gateway cannot be reached (${(error as Error).message}), so no guarded tool runs. ` +
        "Outside a replay, unset SPANREPLAY_GATEWAY.",
    );
  }
  if (status !== 200) throw new Error(answer?.error?.message ?? `The replay's gateway answered with ${status}.`);
  return answer;
}

function post(url: string, body: string): Exchange {
  const threads = process.getBuiltinModule("node:worker_threads");
  if (!sender) {
    const { port1, port2 } = new threads.MessageChannel();
    const done = new Int32Array(new SharedArrayBuffer(4));
    // Without the program's options and variables, the worker loads none of its preloads.
    const options = { eval: true, execArgv: [], env: {}, workerData: { port: port2, done }, transferList: [port2] };
    sender = { worker: new threads.Worker(WORKER_SOURCE, options), port: port1, done };
    sender.worker.unref();
  }
  Atomics.store(sender.done, 0, 0);
  sender.port.postMessage({ url, headers: HEADERS, body });
  Atomics.wait(sender.done, 0, 0, TIME_LIMIT_MS);
  return threads.receiveMessageOnPort(sender.port)?.message ?? { error: "it did not answer in time" };
}
