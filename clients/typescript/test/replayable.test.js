import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { RecordedToolError, replayable } from "spanreplay";
import { replay } from "./gateway.js";

const mustNotRun = () => assert.fail("the tool ran");

async function items(iterable) {
  const all = [];
  for await (const item of iterable) all.push(item);
  return all;
}

function* countTo(last) {
  for (let count = 1; count <= last; count++) yield count;
}

async function* streamTo(last) {
  yield* countTo(last);
}

test("outside a replay it only calls the function", () => {
  function price(count, each) {
    return this.fee + count * each;
  }
  const shop = { fee: 1, price: replayable("price", price) };
  assert.deepEqual([shop.price(2, 3), shop.price.name, shop.price.length], [7, "price", 2]);
});

test("a sync function gets a value, and an async one a promise", async (t) => {
  await replay(t, { action: "return", text: "fog" });
  assert.equal(replayable("weather", mustNotRun)(), "fog");
  assert.equal(await replayable("weather", async () => mustNotRun())().then((text) => `${text}!`), "fog!");
});

test("a generator yields the recorded result once", async (t) => {
  await replay(t, { action: "return", text: "done" });
  assert.deepEqual([...replayable("count", countTo)(2)], ["done"]);
  assert.deepEqual(await items(replayable("count", streamTo)(2)), ["done"]);
});

test("a generator that runs reports its last item", async (t) => {
  const told = await replay(t, { action: "run" });
  assert.deepEqual([...replayable("count", countTo)(2)], [1, 2]);
  assert.deepEqual(await items(replayable("count", streamTo)(3)), [1, 2, 3]);
  assert.deepEqual(
    (await told("ran")).map(({ value }) => value),
    [2, 3],
  );
});

test("a promise from a function that is not async is reported when it settles", async (t) => {
  const told = await replay(t, { action: "run" });
  await assert.rejects(replayable("pay", () => Promise.reject(new RangeError("too much")))(), RangeError);
  assert.deepEqual(await told("ran"), [{ call: 0, error: "too much", error_type: "RangeError" }]);
});

test("arguments that JSON lacks are still reported", async (t) => {
  const told = await replay(t, { action: "return" });
  const input = { day: new Date(0), big: 7n, tags: new Set(["a"]), left: undefined };
  input.self = input;
  replayable("book", mustNotRun)(input, { abortSignal: null });
  replayable("search", mustNotRun)("pumps", 3);
  assert.deepEqual(
    (await told("call")).map((call) => call.arguments),
    [
      { day: "1970-01-01T00:00:00.000Z", big: "7", tags: ["a"], self: "<not JSON>" },
      { arg0: "pumps", arg1: 3 },
    ],
  );
});

test("revive makes the value", async (t) => {
  await replay(t, { action: "return", text: "[7]" });
  assert.equal(replayable("count", mustNotRun, { revive: String })(), "[7]");
});

test("retrieved documents have LangChain's fields", async (t) => {
  await replay(t, { action: "return", documents: [{ id: "d1", content: "35 dB", metadata: { page: 2 }, score: 0.5 }] });
  assert.deepEqual(replayable("index", mustNotRun)("noise"), [
    { id: "d1", pageContent: "35 dB", metadata: { page: 2 }, score: 0.5 },
  ]);
});

test("a recorded error prints as it did, or has the class that is named", async (t) => {
  await replay(t, { action: "raise", text: "no order", error_type: "TypeError" });
  const isAsRecorded = (error) => error instanceof RecordedToolError && String(error) === "TypeError: no order";
  assert.throws(replayable("find", mustNotRun), isAsRecorded);
  assert.throws(replayable("find", mustNotRun, { raises: RangeError }), new RangeError("no order"));
});

test("a stopped replay ends the program even if process.exit was replaced", async (t) => {
  await replay(t, { action: "unheard of" });
  const program = `
    import { replayable } from "spanreplay";
    process.exit = () => { throw new Error("mocked"); };
    try { replayable("pay", () => console.log("paid"))(); } catch {}
    console.log("carried on");`;
  const ended = spawnSync(process.execPath, ["--input-type=module", "--eval", program], {
    cwd: import.meta.dirname,
    encoding: "utf8",
  });
  assert.deepEqual([ended.stdout, ended.signal], ["", "SIGKILL"]);
});

test("misuse is explained", () => {
  assert.throws(() => replayable(mustNotRun), /the tool's name and then its function/);
  assert.throws(() => replayable("pay", mustNotRun, { replayClass: "safe" }), /must be one of/);
});
