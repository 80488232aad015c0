import assert from "node:assert/strict";
import { test } from "node:test";
import { guardTools, replayable } from "spanreplay";
import { replay } from "./gateway.js";

const mustNotRun = () => assert.fail("the tool ran");
const SKU = { sku: "SKU-9" };

class LangChainTool {
  name = "check_stock";
  _call = mustNotRun;
}

// Each framework's tool set, and how the framework calls the tool.
const FRAMEWORKS = {
  "Vercel AI SDK": [() => ({ check_stock: { execute: mustNotRun } }), (tools) => tools.check_stock.execute(SKU, {})],
  "Mastra 0": [
    () => ({ check_stock: { id: "stock", execute: mustNotRun } }),
    (tools) => tools.check_stock.execute({ context: SKU, runtimeContext: new Map() }),
  ],
  "LangChain.js": [() => [new LangChainTool()], ([tool]) => tool._call(SKU, undefined, {})],
  "OpenAI Agents": [
    () => [{ type: "function", name: "check_stock", invoke: mustNotRun }],
    ([tool]) => tool.invoke({}, JSON.stringify(SKU)),
  ],
};

for (const [framework, [makeTools, call]] of Object.entries(FRAMEWORKS)) {
  test(`the tools of ${framework} are guarded in place`, async (t) => {
    const told = await replay(t, { action: "return", text: '{"on_hand": 2}' });
    const tools = makeTools();
    assert.equal(guardTools(tools, { replayClasses: { check_stock: "read_only" } }), tools);
    assert.deepEqual(await call(tools), { on_hand: 2 });
    assert.deepEqual(await told("call"), [
      { name: "check_stock", replay_class: "read_only", arguments: SKU, within: null },
    ]);
  });
}

test("a tool without code is not declared, and a guarded one is not guarded again", async (t) => {
  const told = await replay(t, { action: "return" });
  const find = { execute: replayable("find", mustNotRun, { replayClass: "read_only" }) };
  guardTools(guardTools({ ask_user: { description: "Asks." }, find, toString: { execute: mustNotRun } }));
  assert.deepEqual(await told("declare"), [
    { name: "find", replay_class: "read_only" },
    { name: "toString", replay_class: "side_effecting" },
  ]);
});

test("an OpenAI Agents tool returns a recorded error as the model saw it", async (t) => {
  await replay(t, { action: "raise", text: "gone", seen: "An error occurred. Error: gone" });
  const [tool] = guardTools([{ type: "function", name: "find", invoke: mustNotRun }]);
  assert.equal(await tool.invoke({}, "{"), "An error occurred. Error: gone");
});

test("a LangChain tool with an artifact gives a pair", async (t) => {
  await replay(t, { action: "return", text: "two" });
  const [tool] = guardTools([Object.assign(new LangChainTool(), { responseFormat: "content_and_artifact" })]);
  assert.deepEqual(await tool._call(SKU), ["two", undefined]);
});

test("misuse is explained", () => {
  assert.throws(() => guardTools({ execute: mustNotRun }), /a record or an array of tools/);
  assert.throws(() => guardTools([{ execute: mustNotRun }]), /has no name/);
});
