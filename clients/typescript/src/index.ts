export { endTurn, type ReplayClass } from "./protocol.js";
export { RecordedToolError, type ReplayableOptions, replayable } from "./replayable.js";
export { type GuardToolsOptions, guardTools } from "./tool-sets.js";
