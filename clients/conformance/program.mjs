// The conformance program of the TypeScript guard. Its argument is a case's `program`.

import { endTurn, replayable } from "../typescript/dist/index.js";

const program = JSON.parse(process.argv[2]);
const say = (event) => console.log(JSON.stringify(event));
const inner = program.calls && replayable(program.calls, () => say({ ran: "inner" }));

function body({ order_id }) {
  say({ ran: "refund" });
  inner?.();
  if (program.throws) throw new Error(program.throws);
  return { refunded: order_id };
}

async function asyncBody(input) {
  await new Promise(setImmediate);
  return body(input);
}

const revive = program.returns === "integer" ? (text) => Number(BigInt(text)) : undefined;
const refund = replayable("refund", program.async ? asyncBody : body, { replayClass: program.replay_class, revive });
try {
  if (program.ends_turn) endTurn();
  say({ returned: await refund({ order_id: "A-1" }) });
} catch (error) {
  say({ caught: error.message });
}
